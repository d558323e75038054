// Merges buffers whose values never live at once: first the two sides of a copy, which then goes,
// and then an elementwise result with an input that dies there.
//
//     b2 = add b0, b1; b3 = copy b2   =>   b0 = add b0, b1
#pragma once

#include "ir/buffer/program.h"

namespace piton::passes {

void reuse_in_place(buffer::Program& program);

}  // namespace piton::passes
