// A `TransferTrace` appends one execution of a transfer to its core's trace, in the form of a
// `Footprint` (ir/buffer/trace.h). The caller calls `begin`, then `add_piece` for each piece, and
// then `end`.
#pragma once

#include "execute/transfer_box.h"

namespace piton::execute {

class TransferTrace {
 public:
  TransferTrace(const TransferPlan& plan, const TransferBox& box, Machine& machine)
      : plan_(plan), box_(box), machine_(machine) {}

  // Writes the footprint's header and loops. `end` fills in the header's counts.
  void begin() {
    using buffer::Word;
    std::vector<Word>& trace = machine_.trace;
    header_ = trace.size();
    if (box_.is_empty) {
      trace.resize(header_ + buffer::Footprint::kHeaderWords);
      return;
    }
    size_t loops = box_.depth;
    Word row_bytes = plan_.size;
    if (box_.row().step.gm == plan_.size) {
      row_bytes *= box_.row().extent;
      --loops;
    }
    // A chip moves a tile of fractals in GM's order, so all loops that are contiguous there merge.
    while (plan_.instr->attrs.is_fractal && loops > 0 &&
           box_.loops[loops - 1].step.gm == row_bytes) {
      --loops;
      row_bytes *= box_.loops[loops].extent;
    }
    for (const Word word : {Word{0}, row_bytes, static_cast<Word>(loops), Word{0}})
      trace.push_back(word);
    for (size_t i = 0; i < loops; ++i) {
      trace.push_back(box_.loops[i].extent);
      trace.push_back(box_.has_huge_strides ? 0 : box_.loops[i].step.gm);
    }
  }

  // Adds the piece at `at`. `storage` is null unless it holds the whole piece; such a piece still
  // takes time, but has no address in L2. `mask` is null if the transfer has none.
  void add_piece(const Offsets& at, const Storage* storage, const std::byte* mask) {
    machine_.trace.push_back(storage != nullptr ? storage->device + (at.gm - storage->host)
                                                : buffer::Footprint::kNowhere);
    ++pieces_;
    if (mask == nullptr) {
      int64_t lanes = 1;
      for (size_t i = 0; i < box_.depth; ++i) lanes *= box_.loops[i].extent;
      enabled_lanes_ += lanes;
      return;
    }
    const TransferLoop along = box_.row();
    box_.for_each_row(at, [&](const Offsets& row) {
      for (int64_t i = 0; i < along.extent; ++i)
        enabled_lanes_ += static_cast<int64_t>(mask[row.mask + i * along.step.mask]);
    });
  }

  // `changed_gm` says whether the transfer has changed any byte of GM.
  void end(bool changed_gm) {
    buffer::Word* header = &machine_.trace[header_];
    header[buffer::Footprint::kAskedBytes] =
        plan_.instr->attrs.only_to_merge ? 0 : enabled_lanes_ * plan_.size;
    header[buffer::Footprint::kPieces] = pieces_;
    if (plan_.polls) add_ticket(changed_gm);
  }

 private:
  void add_ticket(bool changed_gm);

  const TransferPlan& plan_;
  const TransferBox& box_;
  Machine& machine_;
  size_t header_ = 0;  // the index in the trace at which the footprint starts
  int64_t pieces_ = 0;
  int64_t enabled_lanes_ = 0;
};

}  // namespace piton::execute
