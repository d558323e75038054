#include "execute/lockstep.h"

#include <algorithm>
#include <set>

namespace piton::execute {

using namespace buffer;

std::vector<bool> find_lockstep_points(const Program& program, const CoreCode& code, int kind) {
  std::vector<bool> in_lockstep(code.instrs.size());
  if (!program.splits_subtiles || program.cores[kind].instances < 2) return in_lockstep;
  // A core that holds one of the vendor's locks must not wait for one that wants it.
  if (program.vector_cores_take_turns) return in_lockstep;

  // First find the tensors that the kernel overwrites. Atomics that combine values, such as an add,
  // give the same result in any order, so they do not count.
  std::set<ParamId> stored;
  for (const Instr* instr : code.instrs) {
    const bool swaps = instr->op == Op::Atomic && instr->attrs.mode != AtomicKind::Combine;
    if (program.is_workspace(instr->attrs.origin)) continue;
    if (instr->op == Op::Store || swaps) stored.insert(instr->attrs.origin);
  }
  const auto may_be_stored = [&](ParamId origin) {
    return !origin ? !stored.empty() : stored.contains(origin) || stored.contains(ParamId{});
  };

  // A branch that depends on the core's number guards a store of one element, which core 0 runs
  // alone. The other cores never get there, so there must be no lockstep point inside.
  std::set<RegId> differing{kSubCore};
  const auto differs = [&](const Operand& in) { return differing.contains(in.reg); };
  int alone_until = 0;
  for (int at = 0; at < std::ssize(in_lockstep); ++at) {
    const Instr& instr = *code.instrs[at];
    if (instr.out.is_register() && std::ranges::any_of(instr.ins, differs))
      differing.insert(instr.out.reg);
    if (instr.op == Op::If && differs(instr.ins[0]))
      alone_until = std::max(alone_until, code.targets[at]);
    in_lockstep[at] = at >= alone_until && instr.is_transfer() && !instr.attrs.is_volatile &&
                      may_be_stored(instr.attrs.origin);
  }
  return in_lockstep;
}

}  // namespace piton::execute
