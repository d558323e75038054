// What TRITON_ALL_BLOCKS_PARALLEL does: the chip starts no more blocks than it has cores, and block
// c of P runs programs c, c + P, c + 2P, ... in a loop.
#pragma once

#include "ir/ir.h"

namespace piton::compile {

ir::Function loop_over_grid(const ir::Function& function);

}  // namespace piton::compile
