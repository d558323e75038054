#include "ir/buffer/address_slice.h"

#include <algorithm>
#include <map>

namespace piton::buffer {
namespace {

bool reads_gm(const Instr& instr) { return instr.op == Op::Load || instr.op == Op::Atomic; }
bool writes_gm(const Instr& instr) { return instr.op == Op::Store || instr.op == Op::Atomic; }

// Whether a spin has changed anything is judged on the whole state of its core.
bool polls(const Program& program) {
  for (int core = 0; core < std::ssize(program.cores); ++core) {
    if (std::ranges::count(code_of(program, core).polls, true) > 0) return true;
  }
  return false;
}

// Walks the code backwards until nothing more is found. A buffer is followed from point to point,
// since in-place reuse can put indices and data in the same one. A register is wanted for good.
class Slicer {
 public:
  Slicer(const Program& program, const Origins& observed)
      : program_(program),
        observed_(observed),
        needed_(program.code.size()),
        registers_(program.registers.size()) {}

  std::vector<bool> run() {
    do {
      changed_ = false;
      sweep();
    } while (changed_);
    return std::move(needed_);
  }

 private:
  using Buffers = std::set<BufferId>;

  struct Scope {
    int end;
    Buffers other_way;  // wanted on the path that skips the part being walked
  };

  void sweep() {
    buffers_.clear();
    std::vector<Scope> open;
    for (int at = static_cast<int>(program_.code.size()) - 1; at >= 0; --at) {
      switch (program_.code[at].op) {
        case Op::EndIf: open.push_back({at, buffers_}); break;
        case Op::Else: std::swap(buffers_, open.back().other_way); break;
        case Op::If:
          buffers_.merge(open.back().other_way);
          open.pop_back();
          break;
        case Op::EndLoop:
          buffers_.insert(loop_heads_[at].begin(), loop_heads_[at].end());
          open.push_back({at, {}});
          break;
        case Op::Loop:
          for (const BufferId buffer : buffers_)
            changed_ |= loop_heads_[open.back().end].insert(buffer).second;
          open.pop_back();
          break;
        default: break;
      }
      visit(at);
    }
  }

  void visit(int at) {
    const Instr& instr = program_.code[at];
    const Operand& out = instr.out;
    const bool is_wanted =
        out.is_view() ? buffers_.contains(out.buffer) : out.is_register() && registers_[out.reg];
    needed_[at] = is_wanted || instr.is_control() || (instr.op == Op::Watch && !out) ||
                  (writes_gm(instr) && observed_.contains(instr.attrs.origin));
    if (instr.attrs.fresh) buffers_.erase(out.buffer);
    if (!needed_[at] && !program_.touches_gm(instr)) return;

    want_register(out.is_view() ? out.reg : RegId{});
    for (size_t i = 0; i < instr.ins.size(); ++i) {
      const Operand& in = instr.ins[i];
      const bool shapes_access =
          instr.is_transfer() && i != Transfer::kValue && i != Transfer::kExpected;
      const bool is_read = needed_[at] || shapes_access;
      if (is_read || in.is_view()) want_register(in.reg);
      if (is_read && in.is_view()) buffers_.insert(in.buffer);
    }
  }

  void want_register(RegId reg) {
    if (!reg || registers_[reg]) return;
    registers_[reg] = changed_ = true;
  }

  const Program& program_;
  const Origins& observed_;
  std::vector<bool> needed_;
  IdVector<RegId, bool> registers_;
  Buffers buffers_;                    // those whose contents are wanted at this point
  std::map<int, Buffers> loop_heads_;  // the same at the top of each loop, by the loop's end
  bool changed_ = false;
};

}  // namespace

AddressSlice find_address_slice(const Program& program, const Origins& observed) {
  AddressSlice slice{
      polls(program) ? std::vector(program.code.size(), true) : Slicer(program, observed).run(),
      {}};
  for (size_t at = 0; at < program.code.size(); ++at) {
    const Instr& instr = program.code[at];
    if (instr.op == Op::Print || instr.op == Op::Assert) slice.needed[at] = false;
    if (slice.needed[at] && instr.is_transfer()) slice.touched.insert(instr.attrs.origin);
  }
  return slice;
}

Effects effects_of(const Program& program) {
  Effects effects;
  for (const Instr& instr : program.code) {
    if (reads_gm(instr) && !instr.attrs.only_to_merge) effects.reads.insert(instr.attrs.origin);
    if (writes_gm(instr)) effects.writes.insert(instr.attrs.origin);
    effects.reports |= instr.op == Op::Print || instr.op == Op::Assert;
  }
  return effects;
}

}  // namespace piton::buffer
