// Merges buffers whose live ranges do not overlap. It first merges the two sides of each copy, and
// removes the copy. It then merges each elementwise result with an input that dies there.
//
//     b2 = add b0, b1
//     b3 = copy b2
//   becomes
//     b0 = add b0, b1
#pragma once

#include "ir/buffer/program.h"

namespace piton::passes {

void reuse_in_place(buffer::Program& program);

}  // namespace piton::passes
