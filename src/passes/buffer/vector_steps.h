// What the real compiler's library runs for an instruction on UB: which hardware instructions, on
// which pipe, with how much temporary space. None of this changes a value.
#pragma once

#include "ir/buffer/program.h"
#include "target/chip.h"

namespace piton::passes {

struct Lowering {
  Pipe pipe = Pipe::Vector;
  std::vector<buffer::Step> steps = {};
  int64_t scratch_bytes = 0;
  bool estimated = false;
};

constexpr bool tests_nan(MathOp op) { return op == MathOp::MinNum || op == MathOp::MaxNum; }
// The library's select never works in place, and has Scalar write the mask's address for it.
constexpr bool selects(MathOp op) { return op == MathOp::Select || tests_nan(op); }

Lowering vector_steps(const buffer::Instr& instr, const Chip& chip);

}  // namespace piton::passes
