// Makes room for giving each lane of a strided transfer a 32-byte block of its own, as DMA does.
// The lanes stay apart through elementwise instructions, and only a copy packs them. It also
// pads the rows of a tile that is transposed. As in `pad-rows`, only the buffers' sizes change.
//
//     b0:f32[64] = load gm[%x; 0 to 64 by %step]     b0 grows from 256 bytes to 64 * 32
//     b1:f32[64] = exp b0                            and so does b1
#pragma once

#include "ir/buffer/program.h"
#include "target/chip.h"

namespace piton::passes {

void spread_lanes(buffer::Program& program, const Chip& chip);

// Returns whether a view's buffer has a block for each of its lanes.
inline bool is_spread(const buffer::Program& program, const buffer::Operand& view) {
  const int64_t lanes = element_count(view.shape);
  return view.is_view() && lanes > 1 && view.offset == 0 && !view.reg &&
         program.buffers[view.buffer].bytes == lanes * buffer::kPaddedBytes;
}

// Returns whether a copy packs the lanes of a whole tile that has a block for each.
inline bool packs_lanes(const buffer::Program& program, const buffer::Instr& copy) {
  const buffer::Operand& from = copy.ins[0];
  return from.is_view() && from.is_dense() && is_spread(program, from) &&
         !is_spread(program, copy.out);
}

// Marks the buffers that nothing but a hand-over reads. Such a tile only passes through UB on its
// way to the Cube, and stays dense.
IdVector<buffer::BufferId, int> only_handed_over(const buffer::Program& program);

}  // namespace piton::passes
