// Decides which kinds of core run each scalar instruction, loop and branch: those that need it. An
// instruction that no core needs is removed. If the Cube core needs a scalar that is read from UB,
// the Vector core hands it over through the workspace.
#pragma once

#include "ir/buffer/program.h"
#include "target/chip.h"

namespace piton::passes {

void assign_cores(buffer::Program& program, const Chip& chip);

}  // namespace piton::passes
