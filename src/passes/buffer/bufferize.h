// Lowers a function from the tile IR to the buffer IR.
//
// Every tile gets a buffer of its own and every scalar a register. Loops and branches copy the
// values that they carry; `reuse-in-place` later removes most of those copies. Reshapes, slices and
// broadcasts become views. A dot becomes the instructions of the matmul routine (matmul.h).
#pragma once

#include "ir/buffer/program.h"
#include "ir/tile/ir.h"
#include "target/chip.h"

namespace piton::passes {

buffer::Program bufferize(const tile::Function& function, const Chip& chip);

}  // namespace piton::passes
