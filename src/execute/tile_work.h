// These functions decode an instruction on tiles into a `TileWork`: a closure that does the host's
// work for it. Whatever can be decided from the instruction alone is decided here, once.
#pragma once

#include "execute/layout.h"

namespace piton::execute {

// Decodes an elementwise instruction or a copy.
TileWork decode_elementwise(Layout& layout, const buffer::Instr& instr);
// Decodes a copy that may convert the type, change the layout and apply FixPipe's ReLU. Both views
// must have been through `Layout::on_host`.
TileWork decode_copy(Layout& layout, const buffer::Operand& to, const buffer::Operand& from,
                     Relu relu, Loc loc);
// Decodes a load, a store or an atomic. `polls` says whether blocks synchronise through it.
TileWork decode_transfer(Layout& layout, const buffer::Instr& instr, bool polls);
// Decodes a transfer so that it checks and traces its addresses, but moves nothing.
TileWork decode_transfer_trace(Layout& layout, const buffer::Instr& instr);
// Decodes the tracing of a copy to or from the workspace. The copy itself is decoded separately.
TileWork decode_workspace_trace(Layout& layout, const buffer::Instr& instr);
// Decodes a conversion that has a rounding mode or an encoding.
TileWork decode_convert(Layout& layout, const buffer::Instr& instr);
// Decodes a matrix product of unsigned bytes or of packed 4-bit integers.
TileWork decode_encoded_mmad(Layout& layout, const buffer::Instr& instr);
// Decodes the sorting or the merging of records.
TileWork decode_records(Layout& layout, const buffer::Instr& instr);
// Decodes any other instruction, such as a reduction or a matrix product.
TileWork decode_dense(Layout& layout, const buffer::Instr& instr);

// Chains two pieces of work. The first may be empty.
inline TileWork then(TileWork first, TileWork second) {
  if (!first) return second;
  return [first = std::move(first), second = std::move(second)](Machine& machine) {
    first(machine);
    second(machine);
  };
}

}  // namespace piton::execute
