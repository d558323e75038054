// Decodes instructions on tiles into what the host does for them.
#pragma once

#include "execute/layout.h"

namespace piton::execute {

// Elementwise instructions and copies.
TileWork decode_map(Layout& layout, const buffer::Instr& instr);
// Converts `from`, and applies FixPipe's ReLU; the views are as the host holds them.
TileWork decode_copy(Layout& layout, const buffer::Operand& to, const buffer::Operand& from,
                     Relu relu, Loc loc);
// Loads, stores and atomics; `polls` if they take part in waiting for another block.
TileWork decode_transfer(Layout& layout, const buffer::Instr& instr, bool polls);
// Checks a transfer's addresses and records it in the trace, but moves nothing.
TileWork decode_transfer_trace(Layout& layout, const buffer::Instr& instr);
// Records a copy to or from the workspace in the trace.
TileWork decode_workspace_trace(Layout& layout, const buffer::Instr& instr);
// Conversions with a rounding mode, and products of unsigned bytes or of nibbles.
TileWork decode_convert(Layout& layout, const buffer::Instr& instr);
TileWork decode_encoded_mmad(Layout& layout, const buffer::Instr& instr);
// Sorting and merging records.
TileWork decode_records(Layout& layout, const buffer::Instr& instr);
// Everything else that works on whole dense tiles.
TileWork decode_dense(Layout& layout, const buffer::Instr& instr);

inline TileWork then(TileWork first, TileWork second) {
  if (!first) return second;
  return [first = std::move(first), second = std::move(second)](Machine& machine) {
    first(machine);
    second(machine);
  };
}

}  // namespace piton::execute
