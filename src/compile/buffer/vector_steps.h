// What the real compiler's library runs for an instruction on UB: which hardware instructions, on
// which pipe, with how much temporary space. None of this changes a value.
#pragma once

#include "chip/chip.h"
#include "program/program.h"

namespace piton::compile {

struct Lowering {
  Pipe pipe = Pipe::Vector;
  std::vector<program::Step> steps = {};
  int64_t scratch_bytes = 0;
  bool estimated = false;
};

Lowering vector_steps(const program::Instr& instr, const Chip& chip);

}  // namespace piton::compile
