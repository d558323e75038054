#include "simulate/simulator.h"

#include <bit>
#include <deque>
#include <limits>
#include <unordered_map>
#include <utility>

#include "simulate/compact_tiles.h"
#include "simulate/event_queue.h"
#include "simulate/slots.h"
#include "support/error.h"
#include "support/stop.h"

namespace piton::simulate {
namespace {

using namespace buffer;

// A block that has just started may run this far ahead of the others, so that a short one needs
// only one turn. Later turns are strictly in order of time, or cores that are ahead would stay
// ahead.
constexpr double kLeadCycles = 1024;
// Effort counts steps, and the rows that transfers may have.
constexpr int64_t kEffortBetweenStops = 1 << 20;
constexpr int64_t kLeastRowBytes = 4;
constexpr size_t kManyFlags = 1000;  // a kernel so long that even setting its cores up takes time

struct StepTotals {
  int64_t runs = 0;
  int64_t bytes = 0;
  bool is_contiguous = false;  // in a what-if
};

// An event is a core that can go on, or a slot that is free.
constexpr uint32_t kFreeSlot = kMaxCoresInBlock;
constexpr uint32_t kEventsPerSlot = 8;
static_assert(kFreeSlot < kEventsPerSlot);

template <class Observer>
class EventSimulator final : public Simulator {
  using Moment = typename Observer::Moment;
  using Core = CoreState<Observer>;
  using Slot = SlotState<Observer>;

  // A word through which blocks signal each other.
  struct Signal {
    Word version = 0;
    Moment time;
    std::vector<uint32_t> waiters;
  };

 public:
  EventSimulator(const TimedProgram& timed, int64_t blocks, L2Cache& l2, const Request& request)
      : timed_(timed),
        chip_(timed.chip),
        flags_(timed.program.flags),
        request_(request),
        blocks_(blocks),
        resident_(timed.program.resident_blocks(timed.chip.groups)),
        slots_(std::min(blocks, resident_)),
        observer_(timed, slots_.size() * kMaxCoresInBlock, request),
        tiles_(l2, timed.chip.request_bytes, request.tiles_start_in_l2) {
    std::vector<LocalFlag<Moment>> presets(flags_.size());
    for (size_t flag = 0; flag < flags_.size(); ++flag) presets[flag].sets = flags_[flag].initial;
    for (const TimedCore& code : timed.cores) {
      step_totals_[code.kind].resize(code.steps.size());
      first_core_[code.kind] = static_cast<int>(cores_);
      cores_ += code.instances;
      most_instances_ = std::max(most_instances_, code.instances);
      mark_contiguous_steps(code);
    }
    for (uint32_t index = 0; index < slots_.size(); ++index) {
      if (flags_.size() > kManyFlags) stop_point();
      Slot& slot = slots_[index];
      slot.memory = &memory_for_slot(l2);
      slot.cross_flags.resize(cores_ > 1 ? flags_.size() * most_instances_ * most_instances_ : 0);
      for (const TimedCore& code : timed.cores) {
        for (int instance = 0; instance < code.instances; ++instance) {
          const auto event = static_cast<uint32_t>(index * kEventsPerSlot + slot.cores.size());
          slot.cores.push_back(
              {&code,
               instance,
               event,
               {observer_.watch(code, static_cast<int>(index), instance), code.kind,
                chip_.queue_depth, &pipe_totals_[cause_of({code.kind})]},
               presets});
        }
      }
      events_.push(0, index * kEventsPerSlot + kFreeSlot);
    }
    if (request.progress) request.progress->begin(blocks);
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
        break;
    }
    limit_unread_traces();
    if (request_.progress)
      request_.progress->advance(finished_blocks_, slots_[0].cores[0].timeline.now().at);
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
    timing.cycles = chip_.launch_cycles + (request_.spreads_evenly ? end_if_even() : end_.at);
    timing.block_cycles = active_;
    timing.attribution = observer_.finish(end_);
    timing.blocks = blocks_;
    timing.cores = static_cast<int>(slots_.size());
    timing.traffic = memories_.front().traffic;
    for (const TimedCore& code : timed_.cores) {
      add_steps(code, timing);
      add_pipes(code, timing);
    }
    return timing;
  }

 private:
  // The executor cannot hold back a block whose turn is fixed, or one core of a block.
  void limit_unread_traces() const {
    size_t words = waiting_.words();
    for (const Slot& slot : slots_) {
      for (size_t core = 0; slot.trace && core < cores_; ++core)
        words += (*slot.trace)[core].unread();
    }
    if (words <= request_.most_trace_words) return;
    fail(Fault::Limit, timed_.program.loc, "more than ",
         request_.most_trace_words * sizeof(Word) >> 20,
         " MiB of traces wait to be timed, since some cores fall far behind the order in which "
         "this kernel must run. Profile a smaller launch, or share the work more evenly");
  }

  void spend_effort(int64_t effort, const Core& core, const TimedStep& step) {
    effort_ += effort;
    if (effort_ < kEffortBetweenStops) [[likely]]
      return;
    effort_ = 0;
    stop_point(core.code->facts[&step - core.code->steps.data()].loc);
  }

  void mark_contiguous_steps(const TimedCore& code) {
    for (size_t i = 0; i < code.steps.size() && !request_.contiguous_lines.empty(); ++i) {
      const StepFacts& facts = code.facts[i];
      step_totals_[code.kind][i].is_contiguous =
          facts.traffic != StepFacts::Traffic::Workspace &&
          request_.contiguous_lines.contains({std::string(facts.loc.file), facts.loc.line});
    }
  }

  // With an even spread all cores are always at work, so each has its share of L2 and HBM.
  MemorySystem& memory_for_slot(L2Cache& l2) {
    if (!request_.spreads_evenly)
      return memories_.empty() ? memories_.emplace_back(chip_, l2) : memories_.front();
    if (!one_share_) {
      one_share_ = chip_;
      one_share_->l2_bytes_per_cycle /= static_cast<double>(resident_);
      one_share_->hbm_bytes_per_cycle /= static_cast<double>(resident_);
    }
    return memories_.emplace_back(*one_share_, l2);
  }

  double end_if_even() const {
    const auto all = static_cast<double>(resident_);
    const double prologues = (all - static_cast<double>(slots_.size())) * chip_.prologue_cycles;
    return all * timed_.dispatch_cycles + (active_ - fetching_ + prologues) / all;
  }

  void prune_paths() {
    if constexpr (Observer::kKeepsPaths) {
      if (observer_.paths.needs_pruning()) [[unlikely]]
        prune_paths_now();
    }
  }

  [[gnu::noinline]] void prune_paths_now() {
    std::vector<PathTree::Path*> in_use{&dispatcher_free_.path, &end_.path};
    const auto keep = [&](Moment& moment) {
      if (moment.path != 0) in_use.push_back(&moment.path);
    };
    for (Slot& slot : slots_) slot.for_each_moment(keep);
    for (auto& [address, signal] : signals_) keep(signal.time);
    observer_.paths.prune(in_use);
  }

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
    prune_paths();
    const Moment free = later(slot.end, dispatcher_free_);
    dispatcher_free_ = observer_.dispatched(free, free.at + timed_.dispatch_cycles);
    slot.start = slot.end.at;
    fetching_ += dispatcher_free_.at - slot.start;
    slot.running = cores_;
    for (size_t i = 0; i < slot.cross_flags.size(); ++i) {
      slot.cross_flags[i].clear();
      for (int preset = 0; preset < flags_[i / most_instances_ / most_instances_].initial; ++preset)
        slot.cross_flags[i].push({});
    }
    for (Core& core : slot.cores) {
      core.pc = 0;
      core.is_done = false;
      core.timeline.begin_block(slot.end);
      core.timeline.observer.enter(static_cast<int>(core.code->steps.size()));
      core.timeline.fetch_arguments(dispatcher_free_);
      core.timeline.spend(chip_.prologue_cycles);
      if (&core != slot.cores.data()) events_.push(core.timeline.now().at, core.event);
    }
    current_ = slot.cores[0].event;
    horizon_ = slot.cores[0].timeline.now().at + kLeadCycles;
    return true;
  }

  // Follows one core until it ends, gets too far ahead, or needs something from another.
  [[gnu::flatten]] bool advance(Slot& slot, Core& core, CoreTrace& trace) {
    const TimedStep* const steps = core.code->steps.data();
    StepTotals* const totals = step_totals_[core.code->kind].data();
    CoreTimeline<Observer>& timeline = core.timeline;
    while (true) {
      const TimedStep& step = steps[core.pc];
      const bool reads_trace = step.kind == TimedStep::Transfer || step.kind == TimedStep::Branch ||
                               step.kind == TimedStep::Repeat;
      if (trace.unread() == 0 &&
          (reads_trace || (step.kind == TimedStep::End && !trace.is_complete)))
        return false;
      if (!can_go_on(slot, core, step, trace)) return current_.reset(), true;
      timeline.observer.enter(core.pc);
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
          prune_paths();
          spend_effort(std::ssize(core.code->steps), core, step);
          break;
        case TimedStep::Work:
          timeline.occupy(step.pipe,
                          timeline.after(timeline.issue(step.pipe), step.occupancy, Phase::Work),
                          step.latency);
          break;
        case TimedStep::Transfer:
          counted.bytes += transfer(*slot.memory, core, step, trace, counted.is_contiguous);
          break;
        case TimedStep::Set: set_flag(slot, core, step); break;
        case TimedStep::Wait: wait_flag(slot, core, step); break;
        case TimedStep::Barrier:
          timeline.issue(step.pipe);
          timeline.barrier(step.pipe);
          break;
        case TimedStep::End:
          spend_effort(core.pc, core, step);
          finish_core(slot, core);
          return current_.reset(), true;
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
    const double start = core.timeline.ready(step.pipe).at;
    if (start > horizon_) events_.push(start, core.event);
    return start <= horizon_;
  }

  // Returns the bytes that the kernel asked for.
  int64_t transfer(MemorySystem& memory, Core& core, const TimedStep& step, CoreTrace& trace,
                   bool is_contiguous) {
    CoreTimeline<Observer>& timeline = core.timeline;
    const Ticket ticket(&trace.words[trace.read]);
    Footprint footprint(&trace.words[trace.read += step.polls ? ticket.size() : 0]);
    trace.read += footprint.size();
    double piece_cycles = step.per_piece * static_cast<double>(footprint.pieces().size());
    if (is_contiguous) [[unlikely]] {
      footprint = tiles_.compact(footprint);
      piece_cycles = 0;
    }
    const TimedStep& dma = is_contiguous ? tiles_.plain_dma(step) : step;

    timeline.issue(step.pipe);
    for (Word i = 0; step.polls && i < ticket.signals(); ++i) {
      timeline.wait(step.pipe, signals_[ticket.signal(i)].time, kOtherBlock);
    }
    const Moment start = timeline.ready(step.pipe);
    const MemoryTraffic before = memory.traffic;
    if (step.pipe == Pipe::Scalar) {
      const int64_t misses = step.polls || is_contiguous ? 1 : scalar_misses(core, footprint);
      const auto [served, miss_latency] =
          misses > 0 ? memory.serve(start.at, footprint, dma) : MemorySystem::Served{start.at};
      timeline.spend(
          std::max(served - start.at,
                   piece_cycles + step.per_miss * static_cast<double>(misses) + miss_latency),
          Phase::Pieces);
    } else {
      // The transfer cannot end before Scalar has issued its last piece.
      timeline.spend(piece_cycles, Phase::Pieces);
      const auto [served, miss_latency] = memory.serve(start.at, footprint, dma);
      timeline.occupy(step.pipe,
                      later(timeline.observer.reach(start, served, Phase::Work), timeline.now()),
                      step.latency + miss_latency);
    }
    timeline.observer.moved(footprint, dma, before, memory.traffic);
    if (step.polls && ticket.writes()) {
      Signal& signal = signals_[ticket.signal(0)];
      ++signal.version;
      signal.time = timeline.drained(step.pipe);
      for (const uint32_t waiter : std::exchange(signal.waiters, {})) wake(waiter, signal.time.at);
    }
    spend_effort(footprint.asked_bytes() / kLeastRowBytes, core, step);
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

  Ring<Moment>& cross_flag(Slot& slot, int flag, int setter, int waiter) const {
    return slot.cross_flags[(flag * most_instances_ + setter) * most_instances_ + waiter];
  }

  void set_flag(Slot& slot, Core& core, const TimedStep& step) {
    core.timeline.issue(step.pipe);
    const Moment time =
        core.timeline.after(core.timeline.drained(step.pipe), step.latency, Phase::Latency);
    const Flag& flag = flags_[step.target];
    if (!flag.crosses_cores()) {
      LocalFlag<Moment>& local = core.flags[step.target];
      local.times[local.sets++ % local.times.size()] = time;
      return;
    }
    for (int instance = 0; instance < instances(flag.to); ++instance) {
      cross_flag(slot, step.target, core.instance, instance).push(time);
      Core& waiter = slot.cores[first_core_[flag.to.core] + instance];
      if (std::exchange(waiter.is_parked, false)) wake(waiter.event, time.at);
    }
  }

  void wait_flag(Slot& slot, Core& core, const TimedStep& step) {
    core.timeline.issue(step.pipe);
    const Flag& flag = flags_[step.target];
    if (!flag.crosses_cores()) {
      LocalFlag<Moment>& local = core.flags[step.target];
      ensure(local.sets - local.waits - 1 < local.times.size(), "a set shortly before each wait");
      return core.timeline.wait(step.pipe, local.times[local.waits++ % local.times.size()],
                                cause_of(flag.from));
    }
    for (int setter = 0; setter < instances(flag.from); ++setter) {
      Ring<Moment>& times = cross_flag(slot, step.target, setter, core.instance);
      core.timeline.wait(step.pipe, times.front(), cause_of(flag.from), setter);
      times.pop();
    }
  }

  void finish_core(Slot& slot, Core& core) {
    core.timeline.barrier(Pipe::Scalar);
    core.is_done = true;
    slot.end = later(slot.end, core.timeline.now());
    if (--slot.running > 0) return;
    for (Core& each : slot.cores) {
      each.timeline.end_block(chip_.cores[each.code->kind].pipes, slot.end.at);
      each.timeline.observer.ran_block(slot.start, slot.end.at);
    }
    end_ = later(end_, slot.end);
    active_ += slot.end.at - slot.start;
    ++finished_blocks_;
    events_.push(slot.end.at, core.event / kEventsPerSlot * kEventsPerSlot + kFreeSlot);
  }

  void add_steps(const TimedCore& code, Timing& timing) const {
    using enum StepFacts::Traffic;
    for (size_t i = 0; i < code.steps.size(); ++i) {
      const auto [runs, bytes, is_contiguous] = step_totals_[code.kind][i];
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
      for (int cause = 0; cause < kCauses; ++cause) {
        if (totals.waits[cause] > 0)
          use.waits[cause_name(chip_, cause)] = totals.waits[cause] / total;
      }
    }
  }

  const TimedProgram& timed_;
  const Chip& chip_;
  const std::vector<Flag>& flags_;
  Request request_;
  int64_t blocks_;
  int64_t resident_;  // how many the chip holds at once
  size_t cores_ = 0;  // of one block
  std::array<int, kMaxCoreKinds> first_core_{};
  int most_instances_ = 1;  // the largest number of cores of one kind in a block

  std::optional<Chip> one_share_;
  std::deque<MemorySystem> memories_;
  std::vector<Slot> slots_;
  Observer observer_;
  CompactTiles tiles_;
  WaitingBlocks waiting_;
  std::unordered_map<Word, Signal> signals_;
  Moment dispatcher_free_;

  EventQueue events_;
  std::optional<uint32_t> current_;  // the event in hand
  double horizon_ = 0;               // which no transfer of the current core may start after

  int64_t effort_ = 0;  // since the last stop point
  Moment end_;
  int64_t finished_blocks_ = 0;
  double active_ = 0;    // summed over blocks
  double fetching_ = 0;  // the part of that in which they waited for their arguments
  std::array<PipeTotals, kOtherBlock> pipe_totals_;
  std::array<std::vector<StepTotals>, kMaxCoreKinds> step_totals_;
};

}  // namespace

std::string cause_name(const Chip& chip, int cause) {
  if (cause == kOtherBlock) return "other-program";
  return cause == kBlockEnd ? "end-of-program" : chip.unit_name(unit_of(cause));
}

std::unique_ptr<Simulator> Simulator::create(const TimedProgram& program, int64_t blocks,
                                             L2Cache& l2, const Request& request) {
  if (request.empties_l2) l2.clear();
  if (request.attributes)
    return std::make_unique<EventSimulator<AttributingObserver>>(program, blocks, l2, request);
  return std::make_unique<EventSimulator<NoObserver>>(program, blocks, l2, request);
}

}  // namespace piton::simulate
