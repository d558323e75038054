// Pads the rows of a UB buffer to whole blocks, where an instruction cannot treat it as one dense
// run. The padding spreads through elementwise instructions. It changes footprints, not views.
#pragma once

#include "chip/chip.h"
#include "program/program.h"

namespace piton::compile {

void pad_rows(program::Program& program, const Chip& chip);

}  // namespace piton::compile
