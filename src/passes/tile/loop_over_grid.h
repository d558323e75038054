// What TRITON_ALL_BLOCKS_PARALLEL does: the chip starts no more blocks than it has cores, and block
// c of P runs programs c, c + P, c + 2P, ... in a loop.
#pragma once

#include "ir/tile/ir.h"

namespace piton::passes {

tile::Function loop_over_grid(const tile::Function& function);

}  // namespace piton::passes
