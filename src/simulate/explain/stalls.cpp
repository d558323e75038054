// This file finds the reason for each wait. A flag does not record what it protects, so that is
// inferred from the program: it is the nearest pair of conflicting accesses of which one comes
// before the flag's set and the other after its wait.
#include <algorithm>
#include <tuple>

#include "simulate/explain/steps.h"
#include "support/stop.h"
#include "support/text.h"

namespace piton::simulate {
namespace {

using namespace buffer;

constexpr ptrdiff_t kMaxSearchDistance = 512;

struct Access {
  const Instr* instr;
  BufferId buffer;  // none for a tensor in GM
  bool writes;
};

// Returns the accesses of a core, or of one of its pipes, in the instructions from `start` on.
// `step` is 1 to search forwards and -1 to search backwards. The nearest access comes first.
std::vector<Access> accesses_near(const Program& program, const Instr* start, int step, int core,
                                  std::optional<Pipe> pipe) {
  std::vector<Access> found;
  const ptrdiff_t first = start - program.code.data();
  for (ptrdiff_t at = first;
       at >= 0 && at < std::ssize(program.code) && std::abs(at - first) < kMaxSearchDistance;
       at += step) {
    const Instr& instr = program.code[at];
    if (!instr.runs_on(core) || instr.op == Op::Declare || instr.op == Op::Rotate) continue;
    const bool is_on_pipe = !pipe || instr.assigned.pipe == pipe;
    // Reads are listed first, so that the wait of an in-place op counts as a wait for its input.
    for (size_t i = 0; i < instr.ins.size(); ++i) {
      if (instr.ins[i].is_view() && (!pipe || reader_of(instr, i) == pipe))
        found.push_back({&instr, instr.ins[i].buffer, false});
    }
    for (const BufferId buffer : {instr.out.buffer, instr.assigned.scratch}) {
      if (is_on_pipe && buffer) found.push_back({&instr, buffer, true});
    }
    if (is_on_pipe && instr.is_transfer()) found.push_back({&instr, {}, instr.op != Op::Load});
  }
  return found;
}

// Returns whether two accesses may overlap and at least one of them writes.
bool conflict(const Program& program, const Access& a, const Access& b) {
  if (!a.writes && !b.writes) return false;
  if (!a.buffer || !b.buffer)
    return a.buffer == b.buffer && may_alias(a.instr->attrs.origin, b.instr->attrs.origin);
  const Buffer& one = program.buffers[a.buffer];
  const Buffer& other = program.buffers[b.buffer];
  return one.space == other.space && std::ranges::any_of(one.addresses, [&](int64_t here) {
           return std::ranges::any_of(other.addresses, [&](int64_t there) {
             return here < there + other.bytes && there < here + one.bytes;
           });
         });
}

std::string buffer_name(const Program& program, const Access& access) {
  if (!access.buffer) {
    const ParamId origin = access.instr->attrs.origin;
    return !origin ? "GM" : cat("GM ", program.params[origin].name);
  }
  const Buffer& buffer = program.buffers[access.buffer];
  return cat(name(buffer.space), " b", access.buffer.index, ' ', buffer.what);
}

// Returns the `set_flag` that a wait pairs with: the nearest one before it, or else the last one
// in the program, which ran in the previous iteration of a loop.
const Instr* set_for(const Program& program, const Instr& wait) {
  const size_t count = program.code.size();
  for (size_t back = 1; back < count; ++back) {
    const Instr& instr = program.code[(&wait - program.code.data() + count - back) % count];
    if (instr.op == Op::SetFlag && instr.attrs.flag == wait.attrs.flag) return &instr;
  }
  return nullptr;
}

Reason reason_of_flag(const Program& program, const Instr& wait) {
  const Instr* set = set_for(program, wait);
  if (set == nullptr) return {"flag", wait.loc, wait.loc};
  const Flag& flag = program.flags[wait.attrs.flag];
  const std::optional<Pipe> waiter =
      flag.crosses_cores() ? std::nullopt : std::optional(flag.to.pipe);
  const auto before = accesses_near(program, set, -1, flag.from.core, set->assigned.pipe);
  const auto after = accesses_near(program, &wait, 1, flag.to.core, waiter);
  for (const Access& earlier : before) {
    const auto later = std::ranges::find_if(
        after, [&](const Access& access) { return conflict(program, earlier, access); });
    if (later == after.end()) continue;
    std::string_view kind = later->writes ? "space" : "data";
    if (!later->buffer) kind = "order";
    return {kind, later->instr->loc, earlier.instr->loc, buffer_name(program, *later)};
  }
  return {"flag", wait.loc, before.empty() ? set->loc : before[0].instr->loc};
}

// Returns the source line of the last work that the pipe was given before a step.
Loc last_work(const TimedCore& code, size_t step, Pipe pipe) {
  for (size_t back = 1; back <= code.steps.size(); ++back) {
    const size_t at = (step + code.steps.size() - back) % code.steps.size();
    const TimedStep& earlier = code.steps[at];
    if (earlier.pipe == pipe &&
        (earlier.kind == TimedStep::Work || earlier.kind == TimedStep::Transfer))
      return code.facts[at].loc;
  }
  return code.facts[step].loc;
}

}  // namespace

Reason reason_for(const TimedProgram& timed, const TimedCore& code, size_t step, int cause) {
  const Loc kernel = timed.program.loc;
  if (cause == kBlockEnd) return {"end", kernel, kernel};
  const Instr* own = instr_of(code, step, Phase::Work);
  const Loc loc = own != nullptr ? own->loc : kernel;
  if (cause == kOtherBlock)
    return {"signal", loc, loc, buffer_name(timed.program, {own, {}, false})};
  const Unit unit = unit_of(cause);
  if (unit == Unit{code.kind, Pipe::Scalar}) {
    const bool loops = own != nullptr && code.steps[step].per_piece > 0;
    const Instr* busy = loops ? own : instr_of(code, step, Phase::Issue);
    return {"issue", loc, busy != nullptr ? busy->loc : kernel};
  }
  const TimedStep& timed_step = code.steps[step];
  if (timed_step.kind == TimedStep::Wait && own != nullptr) {
    const Flag& flag = timed.program.flags[own->attrs.flag];
    if (flag.from == unit) return reason_of_flag(timed.program, *own);
  }
  const bool ends = timed_step.kind == TimedStep::End;
  return {ends || timed_step.kind == TimedStep::Barrier ? "drain" : "queue", ends ? kernel : loc,
          last_work(code, step, unit.pipe)};
}

std::vector<Stall> stalls(const TimedProgram& timed, const Timing& timing) {
  using Key = std::tuple<int, int, std::string_view, std::string_view, int, std::string_view, int,
                         std::string>;
  std::map<Key, Stall> merged;
  for (const TimedCore& code : timed.cores) {
    const auto& table = timing.attribution->waits[code.kind];
    for (size_t step = 0; step < table.size(); ++step) {
      stop_point();
      for (int cause = 0; cause < kCauses; ++cause) {
        std::optional<Reason> why;
        for (const Pipe pipe : timed.chip.cores[code.kind].pipes) {
          const double cycles = table[step][index_of(pipe)][cause];
          if (cycles == 0) continue;
          if (!why) why = reason_for(timed, code, step, cause);
          Stall& stall =
              merged[{cause_of({code.kind, pipe}), cause, why->kind, why->loc.file, why->loc.line,
                      why->cause_loc.file, why->cause_loc.line, why->buffer}];
          stall = {timed.chip.unit_name({code.kind, pipe}), cause_name(timed.chip, cause), *why,
                   stall.share + cycles / (timing.block_cycles * code.instances)};
        }
      }
    }
  }
  std::vector<Stall> result;
  result.reserve(merged.size());
  for (auto& [key, stall] : merged) result.push_back(std::move(stall));
  std::ranges::stable_sort(result, std::greater<>(), &Stall::share);
  return result;
}

}  // namespace piton::simulate
