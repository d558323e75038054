// Emits the instructions of the real compiler's matmul routine. The routine slices K so that the
// longer of M and N fills half of L0A or L0B, and loads one half while the Cube reads the other. It
// has its own flags for that, so `insert-sync` leaves L0A and L0B alone.
#pragma once

#include "passes/buffer/emitter.h"
#include "target/chip.h"

namespace piton::passes {

class Matmul {
 public:
  Matmul(Emitter& emitter, const Chip& chip) : out_(emitter), chip_(chip) {}

  // `a` and `b` are in L1 and `c` in L0C; all are matrices, or batches of them.
  void emit(const buffer::Operand& c, const buffer::Operand& a, const buffer::Operand& b,
            bool accumulates, bool hf32);

 private:
  buffer::Operand load_half(buffer::BufferId& buffer, Space space, const buffer::Operand& matrix);
  buffer::Operand slice(const buffer::Operand& matrices, int64_t batch, size_t k_axis, int64_t k,
                        int64_t length);

  Emitter& out_;
  const Chip& chip_;
  buffer::BufferId l0a_;
  buffer::BufferId l0b_;
  buffer::FlagId half_is_free_;
  buffer::FlagId half_is_loaded_;
};

}  // namespace piton::passes
