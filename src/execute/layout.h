// Where a program's on-chip addresses lie in a core's arena on the host.
//
// Each memory keeps the addresses that the compiler planned, so a wrong plan gives wrong values.
// Only the representation differs: rows are not padded, a bool takes a byte and not a bit, and L0A,
// L0B and the bias table hold fp32. Such memories are stretched to make room.
#pragma once

#include "execute/machine.h"

namespace piton::execute {

class Layout {
 public:
  Layout(const buffer::Program& program, const simd::Kernels& kernels, CoreImage& image);

  // The operand as the host holds it.
  buffer::Operand on_host(buffer::Operand operand) const;
  // Takes an operand that is `on_host`.
  Place place(const buffer::Operand& operand, Loc loc) const;
  // A dense view of host memory that lasts for one instruction. There are a few slots.
  buffer::Operand temporary(int slot, DType dtype, const Shape& shape);
  // Gives the temporaries their place, once their sizes are known.
  void finish();

  const buffer::Program& program;
  const simd::Kernels& kernels;

 private:
  static constexpr int kTemporaries = 3;

  CoreImage& image_;
  IdVector<buffer::BufferId, int64_t> host_bytes_;  // of each buffer, then of each temporary
};

}  // namespace piton::execute
