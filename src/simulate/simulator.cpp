#include "simulate/simulator.h"

#include <bit>
#include <limits>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "simulate/block_traces.h"
#include "simulate/core_timeline.h"
#include "simulate/event_queue.h"
#include "simulate/ring.h"

namespace piton::simulate {
namespace {

using namespace program;

constexpr int kKinds = 2;
constexpr int kInstances = 2;
// A block that has just started may run this far ahead of the others, so that a short one needs
// only one turn. Later turns are strictly in order of time, or cores that are ahead would stay
// ahead.
constexpr double kLeadCycles = 1024;

struct StepTotals {
  int64_t runs = 0;
  int64_t bytes = 0;
};

// The times at which a flag within a core was set. Sets and waits alternate, after the presets.
struct LocalFlag {
  std::array<double, 4> times{};
  uint32_t sets = 0;
  uint32_t waits = 0;
};

struct Core {
  const TimedCore* code;
  int instance;
  uint32_t event;  // its id in the event queue
  CoreTimeline timeline;
  std::vector<LocalFlag> flags;
  std::vector<int64_t> cached_lines = {};  // Scalar's data cache, direct-mapped
  int pc = 0;
  bool is_done = false;
  bool is_parked = false;  // on a flag from another core
};

// Where one block runs at a time.
struct Slot {
  int64_t block = kNone;
  double start = 0;
  double end = 0;
  size_t running = 0;
  std::vector<Core> cores;
  std::vector<Ring<double>> cross_flags;  // for each flag, setter and waiter
  std::unique_ptr<BlockTrace> trace;
};

// An event is a core that can go on, or a slot that is free.
constexpr uint32_t kFreeSlot = kMaxCores;
constexpr uint32_t kEventsPerSlot = 8;

// A word through which blocks signal each other.
struct Signal {
  Word version = 0;
  double time = 0;
  std::vector<uint32_t> waiters;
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
    std::vector<LocalFlag> presets(flags_.size());
    for (size_t flag = 0; flag < flags_.size(); ++flag) presets[flag].sets = flags_[flag].initial;
    for (const TimedCore& code : timed.cores) {
      step_totals_[code.kind].resize(code.steps.size());
      first_core_[code.kind] = static_cast<int>(cores_);
      cores_ += code.instances;
    }
    for (uint32_t index = 0; index < slots_.size(); ++index) {
      Slot& slot = slots_[index];
      slot.cross_flags.resize(cores_ > 1 ? flags_.size() * kInstances * kInstances : 0);
      for (const TimedCore& code : timed.cores) {
        for (int instance = 0; instance < code.instances; ++instance) {
          const auto event = static_cast<uint32_t>(index * kEventsPerSlot + slot.cores.size());
          slot.cores.push_back(
              {&code,
               instance,
               event,
               {code.kind, chip_.queue_depth, &pipe_totals_[cause_of({code.kind})]},
               presets});
        }
      }
      events_.push(0, index * kEventsPerSlot + kFreeSlot);
    }
  }

  void consume(std::span<const TraceBatch> batches) override {
    for (const TraceBatch& batch : batches) {
      for (const TraceBatch::Stretch& stretch : batch.stretches) deliver(stretch, batch);
    }
    // What lacks its trace goes first when that comes, so the order of events never changes.
    while (current_ || !events_.empty()) {
      if (!current_) take_event();
      Slot& slot = slots_[*current_ / kEventsPerSlot];
      const uint32_t what = *current_ % kEventsPerSlot;
      if (!(what == kFreeSlot ? dispatch(slot)
                              : advance(slot, slot.cores[what], (*slot.trace)[what])))
        return;
    }
  }

  size_t backlog(int64_t block) const override {
    const BlockTrace* trace =
        block >= waiting_.next() ? waiting_.find(block) : slots_[slot_of(block)].trace.get();
    size_t least = SIZE_MAX;
    for (size_t core = 0; trace != nullptr && core < cores_; ++core) {
      if (!(*trace)[core].is_complete) least = std::min(least, (*trace)[core].unread());
    }
    return least == SIZE_MAX ? 0 : least;
  }

  size_t unstarted_backlog() const override { return waiting_.words(); }

  Timing finish() override {
    for (const Slot& slot : slots_) {
      for (const Core& core : slot.cores) {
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
  size_t slot_of(int64_t block) const {
    return std::ranges::find(slots_, block, &Slot::block) - slots_.begin();
  }

  void deliver(const TraceBatch::Stretch& stretch, const TraceBatch& batch) {
    BlockTrace& block = stretch.block >= waiting_.next()
                            ? waiting_.grow(stretch.block, stretch.end - stretch.begin)
                            : *slots_[slot_of(stretch.block)].trace;
    CoreTrace& trace = block[stretch.core];
    if (trace.read > trace.unread()) {
      trace.words.erase(trace.words.begin(),
                        trace.words.begin() + static_cast<ptrdiff_t>(std::exchange(trace.read, 0)));
    }
    trace.words.insert(trace.words.end(), batch.words.data() + stretch.begin,
                       batch.words.data() + stretch.end);
    trace.is_complete = stretch.is_last;
  }

  void take_event() {
    current_ = events_.next();
    horizon_ = events_.next_time();
    events_.pop();
    horizon_ = events_.empty() ? std::numeric_limits<double>::max()
                               : std::max(horizon_, events_.next_time());
  }

  void wake(uint32_t event, double time) {
    events_.push(time, event);
    horizon_ = std::min(horizon_, time);
  }

  // This and `advance` return false if they need a trace that has not come yet.
  bool dispatch(Slot& slot) {
    if (waiting_.next() == blocks_) return current_.reset(), true;
    if (!waiting_.has_next()) return false;
    slot.block = waiting_.next();
    waiting_.take_next(slot.trace, cores_);
    slot.start = dispatcher_free_ = std::max(slot.end, dispatcher_free_) + chip_.dispatch_cycles;
    slot.running = cores_;
    for (size_t i = 0; i < slot.cross_flags.size(); ++i) {
      slot.cross_flags[i].clear();
      for (int preset = 0; preset < flags_[i / kInstances / kInstances].initial; ++preset)
        slot.cross_flags[i].push(0);
    }
    for (Core& core : slot.cores) {
      core.pc = 0;
      core.is_done = false;
      core.timeline.begin_block(slot.start);
      core.timeline.spend(chip_.prologue_cycles);
      if (&core != slot.cores.data()) events_.push(core.timeline.now(), core.event);
    }
    current_ = slot.cores[0].event;
    horizon_ = slot.cores[0].timeline.now() + kLeadCycles;
    return true;
  }

  // Follows one core until it ends, gets too far ahead, or needs something from another.
  [[gnu::flatten]] bool advance(Slot& slot, Core& core, CoreTrace& trace) {
    const TimedStep* const steps = core.code->steps.data();
    StepTotals* const totals = step_totals_[core.code->kind].data();
    CoreTimeline& timeline = core.timeline;
    while (true) {
      const TimedStep& step = steps[core.pc];
      const bool reads_trace = step.kind == TimedStep::Transfer || step.kind == TimedStep::Branch ||
                               step.kind == TimedStep::Repeat;
      if (trace.unread() == 0 &&
          (reads_trace || (step.kind == TimedStep::End && !trace.is_complete)))
        return false;
      if (!can_go_on(slot, core, step, trace)) return current_.reset(), true;
      StepTotals& counted = totals[core.pc++];
      ++counted.runs;
      timeline.spend(step.scalar);
      switch (step.kind) {
        case TimedStep::Scalar: break;
        case TimedStep::Jump: core.pc = step.target; break;
        case TimedStep::Branch:
        case TimedStep::Repeat:
          if ((trace.words[trace.read++] != 0) == (step.kind == TimedStep::Repeat))
            core.pc = step.target;
          break;
        case TimedStep::Work:
          timeline.occupy(step.pipe, timeline.issue(step.pipe) + step.occupancy, step.latency);
          break;
        case TimedStep::Transfer: counted.bytes += transfer(core, step, trace); break;
        case TimedStep::Set: set_flag(slot, core, step); break;
        case TimedStep::Wait: wait_flag(slot, core, step); break;
        case TimedStep::Barrier:
          timeline.issue(step.pipe);
          timeline.barrier(step.pipe);
          break;
        case TimedStep::End: finish_core(slot, core); return current_.reset(), true;
      }
    }
  }

  // If it cannot, this arranges for the core's next event.
  bool can_go_on(Slot& slot, Core& core, const TimedStep& step, const CoreTrace& trace) {
    if (step.kind == TimedStep::Wait && flags_[step.target].crosses_cores()) {
      for (int setter = 0; setter < instances(flags_[step.target].from); ++setter) {
        core.is_parked |= cross_flag(slot, step.target, setter, core.instance).empty();
      }
      return !core.is_parked;
    }
    if (step.kind != TimedStep::Transfer) return true;
    const Ticket ticket(&trace.words[trace.read]);
    for (Word i = 0; step.polls && i < ticket.signals(); ++i) {
      Signal& signal = signals_[ticket.signal(i)];
      if (signal.version < ticket.version(i)) return signal.waiters.push_back(core.event), false;
    }
    const double start = core.timeline.ready(step.pipe);
    if (start > horizon_) events_.push(start, core.event);
    return start <= horizon_;
  }

  // Returns the bytes that the kernel asked for.
  int64_t transfer(Core& core, const TimedStep& step, CoreTrace& trace) {
    CoreTimeline& timeline = core.timeline;
    const Ticket ticket(&trace.words[trace.read]);
    const Footprint footprint(&trace.words[trace.read += step.polls ? ticket.size() : 0]);
    trace.read += footprint.size();
    const double piece_cycles = step.per_piece * static_cast<double>(footprint.pieces().size());

    timeline.issue(step.pipe);
    for (Word i = 0; step.polls && i < ticket.signals(); ++i) {
      timeline.wait(step.pipe, signals_[ticket.signal(i)].time, kOtherBlock);
    }
    const double start = timeline.ready(step.pipe);
    if (step.pipe == Pipe::Scalar) {
      const int64_t misses = step.polls ? 1 : scalar_misses(core, footprint);
      const double served =
          misses > 0 ? memory_.serve(start, footprint, *step.route, false) : start;
      timeline.spend(
          std::max(served - start, piece_cycles + step.per_miss * static_cast<double>(misses)));
    } else {
      // The transfer cannot end before Scalar has issued its last piece.
      timeline.spend(piece_cycles);
      timeline.occupy(
          step.pipe,
          std::max(memory_.serve(start, footprint, *step.route, step.writes), timeline.now()),
          step.latency);
    }
    if (step.polls && ticket.writes()) {
      Signal& signal = signals_[ticket.signal(0)];
      ++signal.version;
      signal.time = timeline.drained(step.pipe);
      for (const uint32_t waiter : std::exchange(signal.waiters, {})) wake(waiter, signal.time);
    }
    return footprint.asked_bytes();
  }

  int64_t scalar_misses(Core& core, const Footprint& footprint) const {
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

  int instances(Unit unit) const { return timed_.program.cores[unit.core].instances; }

  static Ring<double>& cross_flag(Slot& slot, int flag, int setter, int waiter) {
    return slot.cross_flags[(flag * kInstances + setter) * kInstances + waiter];
  }

  void set_flag(Slot& slot, Core& core, const TimedStep& step) {
    core.timeline.issue(step.pipe);
    const double time = core.timeline.drained(step.pipe) + step.latency;
    const Flag& flag = flags_[step.target];
    if (!flag.crosses_cores()) {
      LocalFlag& local = core.flags[step.target];
      local.times[local.sets++ % local.times.size()] = time;
      return;
    }
    for (int instance = 0; instance < instances(flag.to); ++instance) {
      cross_flag(slot, step.target, core.instance, instance).push(time);
      Core& waiter = slot.cores[first_core_[flag.to.core] + instance];
      if (std::exchange(waiter.is_parked, false)) wake(waiter.event, time);
    }
  }

  void wait_flag(Slot& slot, Core& core, const TimedStep& step) {
    core.timeline.issue(step.pipe);
    const Flag& flag = flags_[step.target];
    if (!flag.crosses_cores()) {
      LocalFlag& local = core.flags[step.target];
      ensure(local.sets - local.waits - 1 < local.times.size(), "a set shortly before each wait");
      return core.timeline.wait(step.pipe, local.times[local.waits++ % local.times.size()],
                                cause_of(flag.from));
    }
    for (int setter = 0; setter < instances(flag.from); ++setter) {
      Ring<double>& times = cross_flag(slot, step.target, setter, core.instance);
      core.timeline.wait(step.pipe, times.front(), cause_of(flag.from));
      times.pop();
    }
  }

  void finish_core(Slot& slot, Core& core) {
    core.timeline.barrier(Pipe::Scalar);
    core.is_done = true;
    slot.end = std::max(slot.end, core.timeline.now());
    if (--slot.running > 0) return;
    end_ = std::max(end_, slot.end);
    active_ += slot.end - slot.start;
    events_.push(slot.end, core.event / kEventsPerSlot * kEventsPerSlot + kFreeSlot);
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
        const Unit unit{cause / static_cast<int>(kPipes.size()),
                        static_cast<Pipe>(cause % static_cast<int>(kPipes.size()))};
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
  std::unordered_map<Word, Signal> signals_;
  double dispatcher_free_ = 0;

  EventQueue events_;
  std::optional<uint32_t> current_;  // the event in hand
  double horizon_ = 0;               // which no transfer of the current core may start after

  double end_ = 0;
  double active_ = 0;  // summed over blocks
  std::array<PipeTotals, kOtherBlock> pipe_totals_;
  std::array<std::vector<StepTotals>, kKinds> step_totals_;
};

}  // namespace

std::unique_ptr<Simulator> Simulator::create(const TimedProgram& program, int64_t blocks,
                                             L2Cache& l2, const Request& /*request*/) {
  return std::make_unique<EventSimulator>(program, blocks, l2);
}

}  // namespace piton::simulate
