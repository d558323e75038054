// Takes a function from tiles to buffers and registers.
//
// Every result gets a buffer of its own, and loops and branches copy what they carry; later passes
// share and place the buffers. Reshapes, slices and broadcasts become views. A dot becomes the
// steps of the real matmul routine: K is sliced through the halves of L0A and L0B.
#pragma once

#include "chip/chip.h"
#include "ir/ir.h"
#include "program/program.h"

namespace piton::compile {

program::Program bufferize(const ir::Function& function, const Chip& chip);

}  // namespace piton::compile
