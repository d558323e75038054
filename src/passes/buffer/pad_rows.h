// Pads the rows of a UB buffer to whole blocks, where an instruction cannot treat it as one dense
// run. The padding spreads through elementwise instructions. It changes footprints, not views.
#pragma once

#include "ir/buffer/program.h"
#include "target/chip.h"

namespace piton::passes {

void pad_rows(buffer::Program& program, const Chip& chip);

}  // namespace piton::passes
