// Takes a function from tiles to buffers and registers.
//
// Every result gets a buffer of its own, and loops and branches copy what they carry; later passes
// share and place the buffers. Reshapes, slices and broadcasts become views. A dot becomes the
// steps of the real matmul routine: K is sliced through the halves of L0A and L0B.
#pragma once

#include "ir/buffer/program.h"
#include "ir/tile/ir.h"
#include "target/chip.h"

namespace piton::passes {

buffer::Program bufferize(const tile::Function& function, const Chip& chip);

}  // namespace piton::passes
