#include "simulate/simulator.h"

#include <bit>
#include <cstring>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "simulate/block_traces.h"
#include "simulate/event_queue.h"
#include "simulate/ring.h"

namespace piton::simulate {
namespace {

using namespace program;

constexpr int kPipeCount = 8;
constexpr int kKinds = 2;
constexpr int kInstances = 2;
// What a pipe can wait for: a pipe of either kind of core, or another block.
constexpr int kOtherBlock = kKinds * kPipeCount;

int cause_of(Unit unit) { return unit.core * kPipeCount + static_cast<int>(unit.pipe); }

struct PipeTotals {
  double busy = 0;
  std::array<double, kOtherBlock + 1> waits{};
};

struct StepTotals {
  int64_t runs = 0;
  int64_t bytes = 0;
};

// How long Scalar has been held up in all, and by what last.
struct Stall {
  double cycles = 0;
  int cause = 0;
};

struct Issued {
  const TimedStep* step;
  double time;
  double not_before;  // a transfer cannot end before Scalar has issued its last piece
  size_t footprint;   // in the core's trace
  Stall stall = {};
};

struct PipeState {
  double free = 0;       // when it can start another instruction
  double drained = 0;    // when all that it started has finished
  double accounted = 0;  // up to where its time has been counted as busy or waiting
  Stall stall;           // Scalar's own; for another pipe, as it was for its last instruction
  bool is_scheduled = false;
  Ring<Issued> queue;   // issued, and not yet started
  Ring<double> starts;  // of the last instructions, as many as the hardware's queue holds
  PipeTotals* totals = nullptr;
};

struct CoreState {
  const TimedCore* code = nullptr;
  StepTotals* totals = nullptr;
  int instance = 0;
  int pc = 0;
  bool is_done = false;
  bool is_starved = false;
  std::array<PipeState, kPipeCount> pipes;
  std::vector<int64_t> cached_lines;  // Scalar's data cache, direct-mapped
};

// Where one block runs at a time.
struct Slot {
  int index = 0;
  int64_t block = kNone;
  double start = 0;
  double end = 0;
  size_t running = 0;
  uint32_t awake = 0;  // a bit for each pipe of each core that may be able to go on
  std::vector<CoreState> cores;
  std::vector<Ring<double>> tokens;  // for each flag, setter and waiter
  std::unique_ptr<BlockTrace> trace;
};

// An event is a transfer that is ready to start, or a slot that is free. Its id is the slot's
// index, and below that the pipe's bit or kFreeSlot.
constexpr uint32_t kFreeSlot = kMaxCores * kPipeCount;
constexpr int kPipeBits = std::bit_width(kFreeSlot);

// A word through which blocks signal each other.
struct Signal {
  Word version = 0;
  double time = 0;
  std::vector<std::pair<Slot*, int>> waiters;
};

class EventSimulator final : public Simulator {
 public:
  EventSimulator(const TimedProgram& timed, int64_t blocks, L2Cache& l2)
      : timed_(timed),
        chip_(timed.chip),
        flags_(timed.program.flags),
        blocks_(blocks),
        memory_(timed.chip, l2),
        slots_(std::min<int64_t>(blocks, timed.program.resident_blocks(timed.chip.groups))) {
    for (const TimedCore& code : timed.cores) {
      step_totals_[code.kind].resize(code.steps.size());
      first_core_[code.kind] = static_cast<int>(cores_);
      cores_ += code.instances;
    }
    for (Slot& slot : slots_) {
      slot.index = static_cast<int>(&slot - slots_.data());
      slot.tokens.resize(flags_.size() * kInstances * kInstances);
      for (const TimedCore& code : timed.cores) {
        for (int instance = 0; instance < code.instances; ++instance) {
          CoreState& core =
              slot.cores.emplace_back(CoreState{&code, step_totals_[code.kind].data(), instance});
          for (int pipe = 0; pipe < kPipeCount; ++pipe)
            core.pipes[pipe].totals = &pipe_totals_[code.kind * kPipeCount + pipe];
        }
      }
      events_.push(0, slot.index << kPipeBits | kFreeSlot);
    }
  }

  void consume(std::span<const TraceBatch> batches) override {
    for (const TraceBatch& batch : batches) {
      for (const TraceBatch::Stretch& stretch : batch.stretches) deliver(stretch, batch);
    }
    for (Slot& slot : slots_) settle(slot);
    // A core that lacks its trace might have the earliest event, so nothing can go on without it.
    while (starved_ == 0 && !events_.empty()) {
      Slot& slot = slots_[events_.next() >> kPipeBits];
      const uint32_t bit = events_.next() % (1U << kPipeBits);
      if (bit == kFreeSlot && waiting_.next() < blocks_ && !waiting_.has_next()) break;
      events_.pop();
      bit == kFreeSlot ? dispatch(slot) : start_transfer(slot, static_cast<int>(bit));
    }
  }

  size_t backlog(int64_t block) const override {
    const Slot* slot = slot_of(block);
    const BlockTrace* trace = block >= waiting_.next() ? waiting_.find(block) : slot->trace.get();
    size_t least = SIZE_MAX;
    for (size_t core = 0; trace != nullptr && core < cores_; ++core) {
      if (!(*trace)[core].is_complete) least = std::min(least, (*trace)[core].unread());
    }
    return least == SIZE_MAX ? 0 : least;
  }

  size_t unstarted_backlog() const override { return waiting_.words(); }

  Timing finish() override {
    for (const Slot& slot : slots_) {
      for (const CoreState& core : slot.cores) {
        if (!core.is_done)
          fail(Fault::Deadlock, core.code->facts[core.pc].loc,
               "a pipe waits for a flag that is never set");
      }
    }
    Timing timing;
    timing.cycles = chip_.launch_cycles + end_;
    timing.blocks = blocks_;
    timing.cores = static_cast<int>(slots_.size());
    timing.traffic = memory_.traffic;
    for (const TimedCore& code : timed_.cores) {
      add_steps(code, timing);
      add_pipes(code, timing);
    }
    return timing;
  }

 private:
  const Slot* slot_of(int64_t block) const {
    const auto found = std::ranges::find(slots_, block, &Slot::block);
    return found == slots_.end() ? nullptr : &*found;
  }

  void deliver(const TraceBatch::Stretch& stretch, const TraceBatch& batch) {
    BlockTrace* block = nullptr;
    if (stretch.block >= waiting_.next()) {
      block = &waiting_.grow(stretch.block, stretch.end - stretch.begin);
    } else {
      Slot& slot = slots_[slot_of(stretch.block)->index];
      block = slot.trace.get();
      CoreState& core = slot.cores[stretch.core];
      drop_what_is_read(core, (*block)[stretch.core]);
      if (std::exchange(core.is_starved, false)) --starved_;
      wake(slot, stretch.core, Pipe::Scalar);
    }
    CoreTrace& trace = (*block)[stretch.core];
    trace.words.insert(trace.words.end(), batch.words.data() + stretch.begin,
                       batch.words.data() + stretch.end);
    trace.is_complete = stretch.is_last;
  }

  static void drop_what_is_read(CoreState& core, CoreTrace& trace) {
    const auto for_each_transfer = [&](const auto& visit) {
      for (PipeState& pipe : core.pipes) {
        for (uint32_t i = 0; i < pipe.queue.size(); ++i) {
          if (pipe.queue[i].step->kind == TimedStep::Transfer) visit(pipe.queue[i]);
        }
      }
    };
    if (trace.read <= trace.unread()) return;
    size_t dropped = trace.read;
    for_each_transfer([&](const Issued& issued) {
      dropped = std::min(dropped, issued.footprint - (issued.step->polls ? Ticket::kWords : 0));
    });
    for_each_transfer([&](Issued& issued) { issued.footprint -= dropped; });
    trace.words.erase(trace.words.begin(), trace.words.begin() + static_cast<ptrdiff_t>(dropped));
    trace.read -= dropped;
  }

  void dispatch(Slot& slot) {
    if (waiting_.next() == blocks_) return;
    slot.block = waiting_.next();
    waiting_.take_next(slot.trace, cores_);
    slot.start = dispatcher_free_ = std::max(slot.end, dispatcher_free_) + chip_.dispatch_cycles;
    slot.running = cores_;
    for (size_t flag = 0; flag < flags_.size(); ++flag) {
      for (int pair = 0; pair < (cores_ == 1 ? 1 : kInstances * kInstances); ++pair) {
        Ring<double>& tokens = slot.tokens[flag * kInstances * kInstances + pair];
        tokens.clear();
        for (int i = 0; i < flags_[flag].initial; ++i) tokens.push(0);
      }
    }
    for (size_t index = 0; index < cores_; ++index) {
      CoreState& core = slot.cores[index];
      core.pc = 0;
      core.is_done = false;
      for (const Pipe pipe : chip_.cores[core.code->kind].pipes) {
        core.pipes[index_of(pipe)].accounted = slot.start;
        core.pipes[index_of(pipe)].starts.clear();
        core.pipes[index_of(pipe)].stall = {};
      }
      occupy(core.pipes[0], slot.start, slot.start + chip_.prologue_cycles, 0);
      wake(slot, static_cast<int>(index), Pipe::Scalar);
    }
    settle(slot);
  }

  static void wake(Slot& slot, int core, Pipe pipe) {
    slot.awake |= 1U << (core * kPipeCount + static_cast<int>(pipe));
  }

  // Lets the slot's pipes go on until each needs an event, a flag or more trace.
  [[gnu::flatten]] void settle(Slot& slot) {
    while (slot.awake != 0) {
      // Highest first, so that Scalar finds the other pipes as far along as they can be.
      const int bit = std::bit_width(slot.awake) - 1;
      slot.awake ^= 1U << bit;
      const int core = bit / kPipeCount;
      drain_queue(slot, core, bit % kPipeCount);
      if (bit % kPipeCount == 0) issue(slot, core);
    }
  }

  static void wait_until(PipeState& pipe, double time, int cause) {
    const double reached = std::max(pipe.accounted, time);
    pipe.totals->waits[cause] += reached - pipe.accounted;
    pipe.accounted = reached;
  }

  static void hold_scalar(PipeState& scalar, double until, int cause) {
    if (until <= scalar.free) return;
    scalar.stall = {scalar.stall.cycles + until - scalar.free, cause};
    wait_until(scalar, until, cause);
    scalar.free = until;
  }

  // A pipe with nothing issued to it waits for whatever held Scalar up, and then for Scalar.
  static void wait_for_issue(PipeState& pipe, const Issued& issued, int scalar) {
    const double stalled =
        issued.stall.cycles - std::exchange(pipe.stall.cycles, issued.stall.cycles);
    if (issued.time <= pipe.accounted) return;
    if (stalled > 0)
      wait_until(pipe, std::min(issued.time, pipe.accounted + stalled), issued.stall.cause);
    wait_until(pipe, issued.time, scalar);
  }

  static void occupy(PipeState& pipe, double start, double free, double latency) {
    pipe.free = free;
    pipe.drained = std::max(pipe.drained, free + latency);
    pipe.totals->busy += std::max(pipe.drained, pipe.accounted) - std::max(start, pipe.accounted);
    pipe.accounted = std::max(pipe.drained, pipe.accounted);
  }

  // Scalar goes through the code, doing its own work and handing the rest to the pipes.
  void issue(Slot& slot, int index) {
    CoreState& core = slot.cores[index];
    CoreTrace& trace = (*slot.trace)[index];
    PipeState& scalar = core.pipes[0];
    const TimedStep* const steps = core.code->steps.data();
    while (!core.is_done && !core.is_starved && scalar.queue.empty()) {
      const TimedStep& step = steps[core.pc];
      const bool reads_trace = step.kind == TimedStep::Transfer || step.kind == TimedStep::Branch ||
                               step.kind == TimedStep::Repeat;
      if (trace.unread() == 0 &&
          (reads_trace || (step.kind == TimedStep::End && !trace.is_complete))) {
        core.is_starved = true;
        ++starved_;
        return;
      }
      if (step.pipe != Pipe::Scalar && !has_room(core, step.pipe)) return;
      StepTotals& totals = core.totals[core.pc++];
      ++totals.runs;
      spend(scalar, step.scalar);
      switch (step.kind) {
        case TimedStep::Scalar: break;
        case TimedStep::Jump: core.pc = step.target; break;
        case TimedStep::Branch:
        case TimedStep::Repeat:
          if ((trace.words[trace.read++] != 0) == (step.kind == TimedStep::Repeat))
            core.pc = step.target;
          break;
        case TimedStep::Transfer: issue_transfer(slot, index, step, totals); break;
        default: hand_over(slot, index, {&step, scalar.free, 0, 0});
      }
    }
  }

  static void spend(PipeState& scalar, double cycles) {
    scalar.totals->busy += cycles;
    scalar.drained = scalar.accounted = scalar.free += cycles;
  }

  // A full queue stops Scalar until its oldest instruction has started.
  bool has_room(CoreState& core, Pipe target) const {
    PipeState& pipe = core.pipes[index_of(target)];
    if (pipe.queue.size() + pipe.starts.size() < static_cast<uint32_t>(chip_.queue_depth))
      return true;
    if (pipe.starts.empty()) return false;
    hold_scalar(core.pipes[0], pipe.starts.front(), cause_of({core.code->kind, target}));
    pipe.starts.pop();
    return true;
  }

  void issue_transfer(Slot& slot, int index, const TimedStep& step, StepTotals& totals) {
    CoreState& core = slot.cores[index];
    CoreTrace& trace = (*slot.trace)[index];
    PipeState& scalar = core.pipes[0];
    const size_t at = trace.read + (step.polls ? Ticket::kWords : 0);
    const Footprint footprint(&trace.words[at]);
    trace.read = at + footprint.size();
    totals.bytes += footprint.asked_bytes();
    const double begin = scalar.free;
    double cycles = step.per_piece * static_cast<double>(footprint.pieces().size());
    if (step.pipe == Pipe::Scalar) {
      const int64_t misses = step.polls ? 1 : scalar_misses(core, footprint);
      cycles += step.per_miss * static_cast<double>(misses);
      if (misses == 0) return spend(scalar, cycles);
    } else {
      spend(scalar, cycles);
    }
    hand_over(slot, index, {&step, begin, begin + cycles, at});
  }

  int64_t scalar_misses(CoreState& core, const Footprint& footprint) const {
    const int shift = std::countr_zero(static_cast<uint64_t>(chip_.scalar_line_bytes));
    core.cached_lines.resize(std::max<int64_t>(chip_.scalar_cache_bytes >> shift, 1), kNone);
    int64_t misses = 0;
    footprint.for_each_row([&](int64_t address) {
      for (int64_t line = address >> shift; line <= (address + footprint.row_bytes() - 1) >> shift;
           ++line) {
        misses +=
            std::exchange(core.cached_lines[line & (core.cached_lines.size() - 1)], line) != line
                ? 1
                : 0;
      }
    });
    return misses;
  }

  void hand_over(Slot& slot, int index, Issued issued) {
    issued.stall = slot.cores[index].pipes[0].stall;
    const auto target = static_cast<int>(issued.step->pipe);
    PipeState& pipe = slot.cores[index].pipes[target];
    if (!pipe.queue.empty() || !try_start(slot, index, target, issued)) pipe.queue.push(issued);
  }

  void drain_queue(Slot& slot, int index, int target) {
    PipeState& pipe = slot.cores[index].pipes[target];
    while (!pipe.queue.empty() && try_start(slot, index, target, pipe.queue.front())) {
      pipe.queue.pop();
      if (target != 0) wake(slot, index, Pipe::Scalar);
    }
  }

  // Returns whether the pipe is done with the instruction. A transfer is so only after its event.
  bool try_start(Slot& slot, int index, int target, const Issued& issued) {
    CoreState& core = slot.cores[index];
    PipeState& pipe = core.pipes[target];
    const TimedStep& step = *issued.step;
    wait_for_issue(pipe, issued, core.code->kind * kPipeCount);
    const double start = std::max(pipe.free, issued.time);
    switch (step.kind) {
      case TimedStep::Work: occupy(pipe, start, start + step.occupancy, step.latency); break;
      case TimedStep::Set:
        set_flag(slot, core, step.target, std::max(start, pipe.drained) + step.latency);
        break;
      case TimedStep::Wait:
        if (!take_flag(slot, core, pipe, step.target, start)) return false;
        break;
      case TimedStep::Transfer: schedule_transfer(slot, index, target, issued, start); return false;
      default:
        if (target != 0) {
          pipe.free = std::max(start, pipe.drained);
        } else if (!wait_for_all_pipes(core)) {
          return false;
        }
        if (step.kind == TimedStep::End) finish_core(slot, core);
    }
    if (target != 0) pipe.starts.push(step.kind == TimedStep::Wait ? pipe.free : start);
    return true;
  }

  static Ring<double>& tokens(Slot& slot, int flag, int setter, int waiter) {
    return slot.tokens[(flag * kInstances + setter) * kInstances + waiter];
  }

  // The instances at one end of a flag that this core deals with.
  std::pair<int, int> partners(const CoreState& core, const Flag& flag, Unit end) const {
    if (!flag.crosses_cores()) return {core.instance, core.instance + 1};
    return {0, timed_.program.cores[end.core].instances};
  }

  void set_flag(Slot& slot, const CoreState& core, int id, double time) {
    const Flag& flag = flags_[id];
    for (auto [waiter, end] = partners(core, flag, flag.to); waiter < end; ++waiter) {
      tokens(slot, id, core.instance, waiter).push(time);
      const int index = first_core_[flag.to.core] + waiter;
      if (!slot.cores[index].pipes[index_of(flag.to.pipe)].queue.empty())
        wake(slot, index, flag.to.pipe);
    }
  }

  bool take_flag(Slot& slot, const CoreState& core, PipeState& pipe, int id, double start) {
    const Flag& flag = flags_[id];
    const auto [first, end] = partners(core, flag, flag.from);
    for (int setter = first; setter < end; ++setter) {
      if (tokens(slot, id, setter, core.instance).empty()) return false;
    }
    for (int setter = first; setter < end; ++setter) {
      Ring<double>& set = tokens(slot, id, setter, core.instance);
      start = std::max(start, set.front());
      set.pop();
    }
    if (flag.to.pipe == Pipe::Scalar) hold_scalar(pipe, start, cause_of(flag.from));
    wait_until(pipe, start, cause_of(flag.from));
    pipe.free = start;
    return true;
  }

  bool wait_for_all_pipes(CoreState& core) const {
    const std::vector<Pipe>& pipes = chip_.cores[core.code->kind].pipes;
    Pipe last = Pipe::Scalar;
    double time = core.pipes[0].free;
    for (const Pipe pipe : pipes) {
      const PipeState& state = core.pipes[index_of(pipe)];
      if (pipe != Pipe::Scalar && !state.queue.empty()) return false;
      if (const double idle = std::max(state.free, state.drained); idle > time)
        std::tie(time, last) = std::pair(idle, pipe);
    }
    hold_scalar(core.pipes[0], time, cause_of({core.code->kind, last}));
    return true;
  }

  void finish_core(Slot& slot, CoreState& core) {
    core.is_done = true;
    if (--slot.running > 0) return;
    for (const CoreState& each : slot.cores) slot.end = std::max(slot.end, each.pipes[0].free);
    end_ = std::max(end_, slot.end);
    active_ += slot.end - slot.start;
    events_.push(slot.end, slot.index << kPipeBits | kFreeSlot);
  }

  static Ticket ticket_of(const CoreTrace& trace, const Issued& issued) {
    const Word* words = &trace.words[issued.footprint - Ticket::kWords];
    return {words[0], words[1], words[2]};
  }

  void schedule_transfer(Slot& slot, int index, int target, const Issued& issued, double start) {
    PipeState& pipe = slot.cores[index].pipes[target];
    if (pipe.is_scheduled) return;
    if (issued.step->polls) {
      const Ticket ticket = ticket_of((*slot.trace)[index], issued);
      Signal& signal = signals_[ticket.signal];
      if (signal.version < ticket.version)
        return signal.waiters.emplace_back(&slot, index * kPipeCount + target), void();
      start = std::max(start, signal.time);
      wait_until(pipe, start, kOtherBlock);
    }
    pipe.is_scheduled = true;
    pipe.free = start;
    events_.push(start, slot.index << kPipeBits | (index * kPipeCount + target));
  }

  void start_transfer(Slot& slot, int bit) {
    const int index = bit / kPipeCount;
    PipeState& pipe = slot.cores[index].pipes[bit % kPipeCount];
    const double start = pipe.free;
    const CoreTrace& trace = (*slot.trace)[index];
    const Issued issued = pipe.queue.front();
    const TimedStep& step = *issued.step;
    const double served =
        memory_.serve(start, Footprint(&trace.words[issued.footprint]), *step.route, step.writes);
    // Scalar's own loads wait for each line in turn, whenever they begin.
    const double not_before =
        step.pipe == Pipe::Scalar ? issued.not_before + (start - issued.time) : issued.not_before;
    occupy(pipe, start, std::max(served, not_before), step.latency);
    pipe.is_scheduled = false;
    pipe.queue.pop();
    if (step.pipe != Pipe::Scalar) pipe.starts.push(start);
    wake(slot, index, step.pipe);
    wake(slot, index, Pipe::Scalar);
    if (step.polls) publish(ticket_of(trace, issued), pipe.drained);
    settle(slot);
  }

  void publish(const Ticket& ticket, double time) {
    if (ticket.writes == 0) return;
    Signal& signal = signals_[ticket.signal];
    ++signal.version;
    signal.time = time;
    for (const auto& [slot, bit] : std::exchange(signal.waiters, {})) {
      slot->awake |= 1U << bit;
      settle(*slot);
    }
  }

  void add_steps(const TimedCore& code, Timing& timing) const {
    using enum StepFacts::Traffic;
    for (size_t i = 0; i < code.steps.size(); ++i) {
      const auto [runs, bytes] = step_totals_[code.kind][i];
      const StepFacts& facts = code.facts[i];
      if (runs > 0)
        timing.uncalibrated.insert(facts.uncalibrated.begin(), facts.uncalibrated.end());
      timing.cube_flops += runs * facts.cube_flops;
      timing.vector_flops += runs * facts.vector_flops;
      if (facts.traffic == Read || facts.traffic == Update) timing.gm_read_bytes += bytes;
      if (facts.traffic == Write || facts.traffic == Update) timing.gm_write_bytes += bytes;
      if (facts.traffic == Workspace) timing.workspace_bytes += bytes;
    }
  }

  void add_pipes(const TimedCore& code, Timing& timing) const {
    const double total = active_ * code.instances;
    for (const Pipe pipe : chip_.cores[code.kind].pipes) {
      const PipeTotals& totals = pipe_totals_[cause_of({code.kind, pipe})];
      PipeUse& use = timing.pipes[chip_.unit_name({code.kind, pipe})];
      use.busy = total > 0 ? totals.busy / total : 0;
      for (int cause = 0; cause <= kOtherBlock; ++cause) {
        if (totals.waits[cause] == 0) continue;
        const Unit unit{cause / kPipeCount, static_cast<Pipe>(cause % kPipeCount)};
        use.waits[cause == kOtherBlock ? "other-program" : chip_.unit_name(unit)] =
            totals.waits[cause] / total;
      }
    }
  }

  const TimedProgram& timed_;
  const Chip& chip_;
  const std::vector<Flag>& flags_;
  int64_t blocks_;
  size_t cores_ = 0;  // of one block
  std::array<int, kKinds> first_core_{};

  MemorySystem memory_;
  std::vector<Slot> slots_;
  WaitingBlocks waiting_;
  EventQueue events_;
  std::unordered_map<Word, Signal> signals_;
  int starved_ = 0;
  double dispatcher_free_ = 0;

  double end_ = 0;
  double active_ = 0;  // summed over blocks
  std::array<PipeTotals, kOtherBlock> pipe_totals_;
  std::array<std::vector<StepTotals>, kKinds> step_totals_;
};

}  // namespace

std::unique_ptr<Simulator> Simulator::create(const TimedProgram& program, int64_t blocks,
                                             L2Cache& l2) {
  return std::make_unique<EventSimulator>(program, blocks, l2);
}

}  // namespace piton::simulate
