// Gives each instruction its pipe, the steps that the chip runs for it, and a buffer for their
// temporaries. An instruction on tiles also gets its kind of core, which its memory decides.
//
// The steps of a transfer are the Scalar work for each of its pieces; its route prices the rest.
#pragma once

#include "ir/buffer/program.h"
#include "target/chip.h"

namespace piton::passes {

void assign_pipes(buffer::Program& program, const Chip& chip);

}  // namespace piton::passes
