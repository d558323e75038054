// Wraps the kernel in a loop over its programs, as TRITON_ALL_BLOCKS_PARALLEL does. The chip then
// starts no more blocks than it has cores, and block c of P runs programs c, c + P, c + 2P and so
// on.
#pragma once

#include "ir/tile/ir.h"

namespace piton::passes {

tile::Function loop_over_grid(const tile::Function& function);

}  // namespace piton::passes
