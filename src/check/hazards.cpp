#include "check/hazards.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "base/text.h"

namespace piton::check {
namespace {

using namespace program;

// For each pipe of each core, how many of its instructions are known to have finished.
using Clock = std::vector<int64_t>;

void join_into(Clock& clock, const Clock& other) {
  for (size_t i = 0; i < clock.size(); ++i) clock[i] = std::max(clock[i], other[i]);
}

struct Access {
  Space space;
  int64_t begin;
  int64_t end;
  bool writes;
  size_t lane;
  auto operator<=>(const Access&) const = default;
};

// The latest run of each access, by address.
struct History {
  std::map<Access, std::pair<int64_t, const Instr*>> latest;
  int64_t widest = 0;
};

struct Core {
  int kind;
  int instance;
  CoreCode code;
  const Word* trace;
  int pc = 0;
  std::map<int, int64_t> rotations = {};
};

class Replay {
 public:
  Replay(const Program& program, const std::map<int, std::vector<Word>>& traces,
         std::set<std::string>& hazards)
      : program_(program), hazards_(hazards) {
    for (int kind = 0; kind < std::ssize(program.cores); ++kind) {
      for (int instance = 0; instance < program.cores[kind].instances; ++instance) {
        cores_.push_back({kind, instance, code_of(program, kind),
                          traces.at(static_cast<int>(cores_.size())).data()});
      }
    }
    issued_.resize(cores_.size() * kPipes.size());
    known_.assign(issued_.size(), issued_);
  }

  void run() {
    for (bool moved = true; std::exchange(moved, false);) {
      for (size_t core = 0; core < cores_.size(); ++core) {
        while (cores_[core].pc < std::ssize(cores_[core].code.instrs) && step(core)) moved = true;
      }
    }
    for (const Core& core : cores_) {
      if (core.pc == std::ssize(core.code.instrs)) continue;
      hazards_.insert(
          cat("line ", core.code.instrs[core.pc]->loc.line, " waits for a flag that is never set"));
    }
  }

 private:
  static size_t lane_of(size_t core, Pipe pipe) { return core * kPipes.size() + index_of(pipe); }

  // What a pipe knows includes what Scalar knew when it issued to it.
  Clock& clock_of(size_t core, Pipe pipe) {
    Clock& clock = known_[lane_of(core, pipe)];
    join_into(clock, known_[lane_of(core, Pipe::Scalar)]);
    return clock;
  }

  Clock drained(size_t core, Pipe pipe) {
    Clock clock = clock_of(core, pipe);
    clock[lane_of(core, pipe)] = issued_[lane_of(core, pipe)];
    return clock;
  }

  std::vector<size_t> partners(size_t core, const Flag& flag, Unit end) const {
    if (!flag.crosses_cores()) return {core};
    std::vector<size_t> found;
    for (size_t other = 0; other < cores_.size(); ++other) {
      if (cores_[other].kind == end.core) found.push_back(other);
    }
    return found;
  }

  std::deque<Clock>& tokens(int64_t flag, size_t setter, size_t waiter) {
    return tokens_
        .try_emplace({flag, setter, waiter}, program_.flags[flag].initial, Clock(issued_.size()))
        .first->second;
  }

  bool wait(size_t core, const Instr& instr) {
    const int64_t id = instr.attrs[0];
    const std::vector<size_t> setters = partners(core, program_.flags[id], program_.flags[id].from);
    if (std::ranges::any_of(setters,
                            [&](size_t setter) { return tokens(id, setter, core).empty(); }))
      return false;
    for (const size_t setter : setters) {
      join_into(clock_of(core, instr.pipe), tokens(id, setter, core).front());
      tokens(id, setter, core).pop_front();
    }
    return true;
  }

  bool step(size_t index) {
    Core& core = cores_[index];
    const Instr& instr = *core.code.instrs[core.pc];
    if (instr.op == Op::WaitFlag && !wait(index, instr)) return false;
    const bool polls = core.code.polls[core.pc];
    const int target = core.code.targets[core.pc++];
    if (instr.op == Op::If || instr.op == Op::EndLoop) {
      if ((*core.trace++ != 0) == (instr.op == Op::EndLoop)) core.pc = target;
    } else if (instr.op == Op::Else) {
      core.pc = target;
    } else if (instr.op == Op::Rotate) {
      ++core.rotations[instr.out.buffer];
    } else if (instr.op == Op::SetFlag) {
      const Flag& flag = program_.flags[instr.attrs[0]];
      for (const size_t waiter : partners(index, flag, flag.to))
        tokens(instr.attrs[0], index, waiter).push_back(drained(index, instr.pipe));
    } else if (instr.op == Op::Barrier) {
      for (size_t pipe = 0; pipe < kPipes.size(); ++pipe) {
        if (instr.pipe != Pipe::Scalar && pipe != index_of(instr.pipe)) continue;
        join_into(clock_of(index, instr.pipe), drained(index, static_cast<Pipe>(pipe)));
      }
    } else {
      work(index, instr, polls);
    }
    return true;
  }

  void touch_buffer(size_t core, const Instr& instr, Pipe pipe, const Operand& view, bool writes) {
    if (!view.is_view()) return;
    const Buffer& buffer = program_.buffers[view.buffer];
    const int64_t address = buffer.addresses[cores_[core].rotations[view.buffer] % buffer.copies];
    touch(core, instr, pipe,
          {buffer.space, address, address + buffer.bytes, writes, lane_of(core, pipe)});
  }

  void work(size_t index, const Instr& instr, bool polls) {
    Core& core = cores_[index];
    const size_t scalar = lane_of(index, Pipe::Scalar);
    const size_t lane = lane_of(index, instr.pipe);
    ++issued_[scalar];
    if (lane != scalar) ++issued_[lane];
    // Scalar and the Cube finish their own instructions in order.
    known_[scalar][scalar] = issued_[scalar];
    if (instr.pipe == Pipe::Cube) known_[lane][lane] = issued_[lane];

    for (size_t i = 0; i < instr.ins.size(); ++i) {
      if (const auto reader = reader_of(instr, i))
        touch_buffer(index, instr, *reader, instr.ins[i], false);
    }
    touch_buffer(index, instr, instr.pipe, instr.out, true);
    touch_buffer(index, instr, instr.pipe, {DType::I8, kNone, instr.scratch}, true);
    if (!program_.touches_gm(instr)) return;
    const Footprint footprint(core.trace += polls ? Ticket(core.trace).size() : 0);
    core.trace += footprint.size();
    if (!instr.is_transfer()) return;
    footprint.for_each_row([&](int64_t address) {
      if (address >= 0)
        touch(index, instr, instr.pipe,
              {Space::GM, address, address + footprint.row_bytes(), instr.op != Op::Load, lane});
    });
  }

  void touch(size_t core, const Instr& instr, Pipe pipe, const Access& access) {
    History& reads = reads_[index_of(access.space)];
    History& writes = writes_[index_of(access.space)];
    check_against(writes, core, instr, pipe, access);
    if (access.writes) check_against(reads, core, instr, pipe, access);
    History& own = access.writes ? writes : reads;
    own.widest = std::max(own.widest, access.end - access.begin);
    own.latest[access] = {issued_[access.lane], &instr};
  }

  void check_against(const History& history, size_t core, const Instr& instr, Pipe pipe,
                     const Access& access) {
    const Clock& clock = clock_of(core, pipe);
    const auto& [latest, widest] = history;
    const auto end = latest.lower_bound({access.space, access.end, 0, false, 0});
    for (auto next = latest.lower_bound({access.space, access.begin - widest, 0, false, 0});
         next != end; ++next) {
      const auto& [earlier, last] = *next;
      if (earlier.end <= access.begin) continue;
      // Twin cores have their own on-chip memories, and their own halves of a workspace tile.
      const size_t other = earlier.lane / kPipes.size();
      if (access.space != Space::GM && other != core && cores_[other].kind == cores_[core].kind)
        continue;
      const auto [count, by] = last;
      // Atomics that commute, and whose results go unused, may come in either order.
      if (other != core && by == &instr && instr.op == Op::Atomic) continue;
      const bool is_same_run = earlier.lane == access.lane && count == issued_[access.lane];
      if (is_same_run || count <= clock[earlier.lane]) continue;
      hazards_.insert(cat(name(access.space), ": ", name(instr.op), " on ", name(pipe), " at line ",
                          instr.loc.line, " is not ordered after ", name(by->op), " on ",
                          name(by->pipe), " at line ", by->loc.line));
    }
  }

  const Program& program_;
  std::set<std::string>& hazards_;
  std::vector<Core> cores_;
  Clock issued_;
  std::vector<Clock> known_;
  std::map<std::tuple<int64_t, size_t, size_t>, std::deque<Clock>> tokens_;
  // Kept apart, so that the many small reads of a gather are not compared with one another.
  std::array<History, kSpaces.size()> reads_;
  std::array<History, kSpaces.size()> writes_;
};

}  // namespace

void HazardFinder::consume(std::span<const TraceBatch> batches) {
  for (const TraceBatch& batch : batches) {
    for (const TraceBatch::Stretch& stretch : batch.stretches) {
      std::vector<Word>& words = traces_[stretch.block][stretch.core];
      words.insert(words.end(), batch.words.data() + stretch.begin,
                   batch.words.data() + stretch.end);
    }
  }
}

std::set<std::string> HazardFinder::finish() const {
  std::set<std::string> hazards;
  for (const auto& [block, traces] : traces_) Replay(program_, traces, hazards).run();
  return hazards;
}

}  // namespace piton::check
