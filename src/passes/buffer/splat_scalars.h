// Fills a tile with each float scalar that a tile is compared with, since Vector's comparisons take
// no scalar. The NaN tests of `minnum` and `maxnum` count as comparisons.
//
//     b1 = lt b0, 0.5
//   becomes
//     b2 = copy 0.5
//     b1 = lt b0, b2
//
// As in the real compiler, a constant's tile is filled once, at the start of the program, and so
// takes up UB until its last use.
#pragma once

#include "ir/buffer/program.h"

namespace piton::passes {

void splat_scalars(buffer::Program& program);

}  // namespace piton::passes
