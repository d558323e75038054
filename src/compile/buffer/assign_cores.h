// Decides which kinds of core run each scalar instruction, loop and branch: those that need it.
// A scalar that the Cube needs from UB travels through the workspace.
#pragma once

#include "chip/chip.h"
#include "program/program.h"

namespace piton::compile {

void assign_cores(program::Program& program, const Chip& chip);

}  // namespace piton::compile
