#include "passes/buffer/spread_lanes.h"

#include <algorithm>
#include <map>
#include <utility>

#include "ir/buffer/bursts.h"
#include "support/stop.h"

namespace piton::passes {

using namespace buffer;

namespace {

// Vector transposes only rows of whole blocks.
void pad_transposed(Program& program, const Instr& copy, const Chip& chip) {
  const Operand& from = copy.ins[0];
  if (!from.is_view() || program.space_of(from) != Space::UB || from.shape.size() < 2) return;
  for (size_t axis = 0; axis + 1 < from.shape.size(); ++axis) {
    if (from.strides[axis] != 1 || from.shape[axis] == 1 || from.strides.back() <= 1) continue;
    const int64_t row = round_up(from.shape[axis] * byte_size(from.dtype), chip.block_bytes);
    int64_t& bytes = program.buffers[from.buffer].bytes;
    bytes = std::max(bytes, element_count(from.shape) / from.shape[axis] * row);
  }
}

// The front end moves both lanes of each pair at once only if no mask cuts the row. A store also
// needs a second one for the other lanes.
void unpair_lanes(Program& program) {
  std::map<ParamId, int> stores;
  for (const Instr& instr : program.code) {
    if (instr.op == Op::Store && skips_odd_lanes(program, instr)) ++stores[instr.attrs.origin];
  }
  for (Instr& instr : program.code) {
    if ((instr.op != Op::Load && instr.op != Op::Store) || !skips_odd_lanes(program, instr))
      continue;
    const Transfer transfer(instr);
    const size_t last = transfer.rank() - 1;
    const bool is_whole = program.constant(transfer.begin(last)) == 0 &&
                          program.constant(transfer.end(last)) >= transfer.tile().shape[last];
    instr.attrs.spreads = !is_whole || (instr.op == Op::Store && stores[instr.attrs.origin] < 2);
  }
}

}  // namespace

IdVector<BufferId, int> only_handed_over(const Program& program) {
  IdVector<BufferId, int> found(program.buffers.size());
  const auto hands_over = [&](const Instr& instr) {
    return instr.op == Op::Copy && instr.ins[0].is_view() &&
           program.space_of(instr.out) == Space::Workspace;
  };
  for (const Instr& instr : program.code) {
    if (hands_over(instr)) found[instr.ins[0].buffer] = 1;
  }
  for (const Instr& instr : program.code) {
    for (const Operand& in : instr.ins) {
      if (in.is_view() && !hands_over(instr)) found[in.buffer] = 0;
    }
  }
  return found;
}

void spread_lanes(Program& program, const Chip& chip) {
  unpair_lanes(program);
  const IdVector<BufferId, int> stays_dense = only_handed_over(program);
  IdVector<BufferId, int> is_apart(program.buffers.size());
  bool changed = false;
  // A view that repeats along its last axis has no lanes there to keep apart.
  const auto has_lanes = [&](const Operand& view) {
    return view.is_view() && !view.shape.empty() &&
           (view.shape.back() == 1 ? view.is_dense() : view.strides.back() == 1) &&
           program.space_of(view) == Space::UB;
  };
  const auto spread = [&](const Operand& view) {
    if (!has_lanes(view) || is_apart[view.buffer] != 0 || stays_dense[view.buffer] != 0) return;
    int64_t& bytes = program.buffers[view.buffer].bytes;
    bytes = std::max(bytes, bytes * 8 / bits(view.dtype) * chip.block_bytes);
    is_apart[view.buffer] = 1;
    changed = true;
  };
  for (const Instr& instr : program.code) {
    if (instr.is_transfer() && Transfer(instr).terms() == 0 && burst_length(program, instr) == 1 &&
        !skips_odd_lanes(program, instr))
      spread(Transfer(instr).tile());
    if (instr.op == Op::Copy) pad_transposed(program, instr, chip);
  }
  while (std::exchange(changed, false)) {
    stop_point(program.loc);
    for (const Instr& instr : program.code) {
      const bool keeps_lanes =
          instr.op == Op::Math || ((instr.op == Op::Reduce || instr.op == Op::Scan) &&
                                   instr.attrs.axis + 1 < std::ssize(instr.out.shape));
      const auto has_blocks = [&](const Operand& view) {
        return has_lanes(view) && is_apart[view.buffer] != 0;
      };
      if (!keeps_lanes || (!has_blocks(instr.out) && std::ranges::none_of(instr.ins, has_blocks)))
        continue;
      spread(instr.out);
      std::ranges::for_each(instr.ins, spread);
    }
  }
}

}  // namespace piton::passes
