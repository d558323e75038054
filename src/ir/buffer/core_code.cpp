#include "ir/buffer/core_code.h"

#include "ir/buffer/nesting.h"

namespace piton::buffer {
namespace {

// Returns whether the instruction reads GM in a way that can see what another block is doing.
bool observes(const Instr& instr) {
  return (instr.op == Op::Atomic && instr.out) || (instr.op == Op::Load && instr.attrs.is_volatile);
}

// A kernel that observes other blocks from inside a loop may be waiting for them. In such a kernel,
// any write of one element can be the signal, and any observing read can be the one that sees it.
void mark_polling(CoreCode& code) {
  code.polls.assign(code.instrs.size(), false);
  int last_observer = -1;
  bool has_polling_loop = false;
  for (int at = 0; at < std::ssize(code.instrs); ++at) {
    if (observes(*code.instrs[at])) last_observer = at;
    if (code.instrs[at]->op == Op::EndLoop && last_observer >= code.targets[at]) {
      code.polls[at] = true;
      has_polling_loop = true;
    }
  }
  if (!has_polling_loop) return;
  for (size_t at = 0; at < code.instrs.size(); ++at) {
    const Instr& instr = *code.instrs[at];
    const bool signals = instr.is_transfer() && instr.op != Op::Load &&
                         element_count(Transfer(instr).tile().shape) == 1;
    if (signals || observes(instr)) code.polls[at] = true;
  }
}

}  // namespace

CoreCode code_of(const Program& program, int core) {
  const Nesting nesting(program.code);
  CoreCode code;
  std::vector<int> position_on_core(program.code.size());
  for (int at = 0; at < std::ssize(program.code); ++at) {
    const Instr& instr = program.code[at];
    if (!instr.runs_on(core) || instr.op == Op::Declare) continue;
    const auto here = static_cast<int>(code.instrs.size());
    position_on_core[at] = here;
    code.instrs.push_back(&instr);
    code.targets.push_back(CoreCode::kNoTarget);
    if (!instr.ends_block()) continue;
    const int opener = position_on_core[nesting.block_at(at).opener()];
    if (instr.op == Op::EndLoop) {
      code.targets[here] = opener + 1;
    } else {
      code.targets[opener] = here + 1;
    }
  }
  mark_polling(code);
  return code;
}

}  // namespace piton::buffer
