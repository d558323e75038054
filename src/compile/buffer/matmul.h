// The matmul routine. It slices K so that the longer of M and N fills half of L0A or L0B, and loads
// one half while the Cube reads the other. Like the real one, it brings its own flags.
#pragma once

#include "chip/chip.h"
#include "compile/buffer/emitter.h"

namespace piton::compile {

class Matmul {
 public:
  Matmul(Emitter& emitter, const Chip& chip) : out_(emitter), chip_(chip) {}

  // `a` and `b` are in L1 and `c` in L0C; all are matrices, or batches of them.
  void emit(const program::Operand& c, const program::Operand& a, const program::Operand& b,
            bool accumulates, bool hf32);

 private:
  program::Operand load_half(int& buffer, Space space, const program::Operand& matrix);
  program::Operand slice(const program::Operand& matrices, int64_t batch, size_t k_axis, int64_t k,
                         int64_t length);

  Emitter& out_;
  const Chip& chip_;
  int l0a_ = program::kNone;
  int l0b_ = program::kNone;
  int half_is_free_ = program::kNone;
  int half_is_loaded_ = program::kNone;
};

}  // namespace piton::compile
