// Gives every copy of every buffer its address, or throws Overflow.
//
// If a memory's buffers fit side by side, nothing is shared. Otherwise buffers that never live at
// once share space, those that DMA touches placed first, each where it adds the least waiting:
// with buffers of the same single pipe, then with those of other loops, then anywhere.
#pragma once

#include "ir/buffer/program.h"
#include "target/chip.h"

namespace piton::passes {

void plan_memory(buffer::Program& program, const Chip& chip, bool allow_overflow);

}  // namespace piton::passes
