// Decides which kinds of core run each scalar instruction, loop and branch: those that need it.
// A scalar that the Cube needs from UB travels through the workspace.
#pragma once

#include "ir/buffer/program.h"
#include "target/chip.h"

namespace piton::passes {

void assign_cores(buffer::Program& program, const Chip& chip);

}  // namespace piton::passes
