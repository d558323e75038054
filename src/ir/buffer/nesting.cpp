#include "ir/buffer/nesting.h"

#include "ir/buffer/verify.h"

namespace piton::buffer {
namespace {

bool can_end(Op marker, Op opener) {
  if (marker == Op::EndLoop) return opener == Op::Loop;
  return opener == Op::If || (opener == Op::Else && marker == Op::EndIf);
}

}  // namespace

Nesting::Nesting(const std::vector<Instr>& code) : block_of_(code.size()) {
  const auto length = static_cast<int>(code.size());
  const auto reject = [&](int at, std::string_view complaint) {
    throw InvalidProgram(code[at].loc, cat(name(code[at].op), ' ', complaint), {.instr = at});
  };
  BlockId current = blocks_.add({.begin = 0, .end = length, .first = 0, .last = length});
  for (int at = 0; at < length; ++at) {
    const Instr& instr = code[at];
    block_of_[at] = current;
    int first = at;
    if (instr.ends_block()) {
      Block& ended = blocks_[current];
      if (current == kTopLevel || !can_end(instr.op, code[ended.opener()].op))
        reject(at, instr.op == Op::EndLoop ? "has no loop to end" : "has no if to belong to");
      first = ended.first;
      ended.end = at;
      ended.last = at;
      blocks_[opened_by(first)].last = at;
      current = ended.parent;
    }
    if (instr.starts_block()) {
      const Block parent = blocks_[current];
      if (parent.depth == kMaxDepth) reject(at, "is nested too deeply");
      current = blocks_.add({.begin = at + 1,
                             .first = first,
                             .depth = parent.depth + 1,
                             .parent = current,
                             .outermost_loop = parent.outermost_loop});
      if (instr.op == Op::Loop && !parent.outermost_loop) blocks_[current].outermost_loop = current;
    }
  }
  if (current != kTopLevel) reject(blocks_[current].first, "is never ended");
}

}  // namespace piton::buffer
