#include "passes/buffer/pad_rows.h"

#include <algorithm>
#include <utility>

#include "ir/buffer/bursts.h"
#include "ir/buffer/loops.h"
#include "passes/buffer/spread_lanes.h"
#include "support/stop.h"

namespace piton::passes {
namespace {

using namespace buffer;

// Returns the length of the rows that an instruction works on, or 0 if it has one contiguous run.
int64_t row_length(const Program& program, const Instr& instr) {
  if (instr.op == Op::Math || instr.op == Op::Copy) {
    const std::vector<LoopLevel> loops = joint_loops(instr);
    return loops.size() > 1 ? loops.back().extent : 0;
  }
  if (instr.op == Op::Reduce || instr.op == Op::ArgReduce || instr.op == Op::Scan) {
    const AxisSplit split = split_at(instr.ins[0].shape, instr.attrs.axis);
    return split.inner > 1 ? split.inner : split.length;
  }
  return instr.is_transfer() ? burst_length(program, instr) : 0;
}

// A transfer of scattered single elements gives each a block of its own. If it takes every other
// element, it needs only twice their size. Vector then packs them, so this padding does not spread.
void spread_elements(Program& program, const Instr& instr, const Chip& chip) {
  const Operand& tile = Transfer(instr).tile();
  if (!tile.is_view() || program.space_of(tile) != Space::UB || Transfer(instr).terms() > 0) return;
  const int64_t each =
      skips_odd_lanes(program, instr) ? 2 * byte_size(tile.dtype) : chip.block_bytes;
  int64_t& bytes = program.buffers[tile.buffer].bytes;
  bytes = std::max(bytes, element_count(tile.shape) * each);
}

}  // namespace

void pad_rows(Program& program, const Chip& chip, const Toolchain& toolchain) {
  IdVector<BufferId, int64_t> rows_of(program.buffers.size());  // 0 until it is padded
  const IdVector<BufferId, int> handed_over = only_handed_over(program);
  bool changed = true;
  const auto pad = [&](const Operand& view, int64_t row) {
    if (!view.is_view() || row == 0 || rows_of[view.buffer] != 0 || !view.is_dense()) return;
    Buffer& buffer = program.buffers[view.buffer];
    const int64_t elements = element_count(view.shape);
    if (buffer.space != Space::UB || elements <= row || elements % row != 0) return;
    const int64_t row_bytes = round_up(ceil_div(row * bits(view.dtype), 8), chip.block_bytes);
    buffer.bytes = std::max(buffer.bytes, elements / row * row_bytes);
    rows_of[view.buffer] = row;
    changed = true;
  };
  while (std::exchange(changed, false)) {
    stop_point(program.loc);
    for (const Instr& instr : program.code) {
      int64_t row = row_length(program, instr);
      if (instr.is_transfer()) {
        // Scalar moves the elements of such rows one by one, and needs no padding.
        if (toolchain.follows_library && Transfer(instr).terms() > 0) continue;
        if (row == 1) {
          const bool stays_dense =
              toolchain.spreads_strided_lanes && handed_over[Transfer(instr).tile().buffer] != 0;
          if (!stays_dense) spread_elements(program, instr, chip);
        } else {
          pad(Transfer(instr).tile(), row);
        }
        continue;
      }
      if (instr.op == Op::Math && instr.out.is_view() && row == 0) {
        row = rows_of[instr.out.buffer];
        for (const Operand& in : instr.ins)
          row = std::max(row, in.is_view() ? rows_of[in.buffer] : 0);
      }
      if (instr.op != Op::Reduce && instr.op != Op::ArgReduce) pad(instr.out, row);
      for (const Operand& in : instr.ins) pad(in, row);
    }
  }
}

}  // namespace piton::passes
