// `CoreTimeline` models the pipes of one core. Scalar issues instructions in program order into
// one in-order queue for each pipe. Every cycle of every pipe is counted exactly once, either as
// busy or as a wait with a cause.
//
// A flag within a core is always set earlier in the program than it is waited for. The times of
// an instruction therefore follow from those of earlier ones, and can be computed when it is
// issued. The queues are never stored: only each pipe's clocks are.
#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "simulate/observers.h"

namespace piton::simulate {

// These are the cycles of one pipe, summed over all cores of a kind.
struct PipeTotals {
  double busy = 0;
  std::array<double, kCauses> waits{};
};

template <class Observer>
class CoreTimeline {
 public:
  using Moment = typename Observer::Moment;

  // `totals` has an entry for each pipe of this kind of core.
  CoreTimeline(typename Observer::Core observer, int kind, int queue_depth, PipeTotals* totals)
      : observer(observer),
        kind_(kind),
        depth_(queue_depth),
        totals_(totals),
        starts_(kPipes.size() * queue_depth) {}

  void begin_block(Moment time) {
    pipes_.fill({time, time, time.at});
    stalled_ = 0;
  }

  // Counts the rest of the block, until `time`, as a wait for its end on each of the pipes.
  void end_block(const std::vector<Pipe>& pipes, double time) {
    for (const Pipe pipe : pipes) account(pipe, time, observer.blame(kBlockEnd));
  }

  // Returns Scalar's clock. No instruction that it has yet to issue can start earlier.
  Moment now() const { return pipes_[0].free; }
  // Returns when the pipe could start an instruction that is issued now.
  Moment ready(Pipe pipe) const { return later(pipes_[index_of(pipe)].free, now()); }
  // Returns when everything that was issued to the pipe has finished.
  Moment drained(Pipe pipe) const { return later(pipes_[index_of(pipe)].drained, ready(pipe)); }

  // Returns the time `cycles` after `time`, and attributes those cycles to the current step.
  Moment after(Moment time, double cycles, Phase phase) const {
    return observer.reach(time, time.at + cycles, phase);
  }

  // msprof counts the wait for a block's arguments as Scalar time, as it does any cache miss.
  void fetch_arguments(Moment until) {
    spend(until.at - now().at);
    pipes_[0].free = until;
  }

  // Keeps Scalar busy for the given number of cycles.
  void spend(double cycles, Phase phase = Phase::Issue) {
    State& scalar = pipes_[0];
    totals_[0].busy += cycles;
    observer.busy(Pipe::Scalar, scalar.free.at, scalar.free.at + cycles, phase);
    scalar.free = after(scalar.free, cycles, phase);
    scalar.accounted = scalar.free.at;
  }

  // Puts an instruction into the pipe's queue, and returns when it can start. A full queue stops
  // Scalar until its oldest instruction has started.
  Moment issue(Pipe pipe) {
    if (pipe == Pipe::Scalar) return now();
    State& state = pipes_[index_of(pipe)];
    Moment& oldest = starts_[index_of(pipe) * depth_ + state.next];
    if (state.is_full) wait(Pipe::Scalar, oldest, cause_of({kind_, pipe}));
    if (++state.next == depth_) {
      state.next = 0;
      state.is_full = true;
    }

    // If the pipe has been idle, that time is attributed first to whatever stalled Scalar since
    // the pipe's last instruction, and the remainder to Scalar itself.
    const double stalled = stalled_ - std::exchange(state.stalled, stalled_);
    const Blame scalar = observer.blame_scalar(cause_of({kind_, Pipe::Scalar}), state.accounted);
    if (stalled > 0) account(pipe, std::min(now().at, state.accounted + stalled), stall_);
    account(pipe, now().at, scalar);
    state.free = ready(pipe);
    oldest = state.free;
    return state.free;
  }

  // Keeps the pipe busy from when it is ready until `free`. The result arrives `latency` later.
  void occupy(Pipe pipe, Moment free, double latency) {
    State& state = pipes_[index_of(pipe)];
    state.drained = later(state.drained, after(free, latency, Phase::Latency));
    const double begin = std::max(state.free.at, state.accounted);
    state.accounted = std::max(state.drained.at, state.accounted);
    totals_[index_of(pipe)].busy += state.accounted - begin;
    observer.busy(pipe, begin, state.accounted, Phase::Work);
    state.free = free;
  }

  // Stalls the pipe until the given time, unless it is already busy until then.
  void wait(Pipe pipe, Moment until, int cause, int setter = 0) {
    State& state = pipes_[index_of(pipe)];
    if (until.at <= state.free.at) return;
    const Blame blame = observer.blame(cause, setter);
    if (pipe == Pipe::Scalar) {
      stalled_ = stalled_ + until.at - state.free.at;
      stall_ = blame;
    }
    account(pipe, until.at, blame);
    state.free = until;
  }

  // Stalls the pipe until it has drained. A barrier on Scalar waits for all pipes to drain.
  void barrier(Pipe pipe) {
    Pipe last = pipe;
    for (size_t other = 1; pipe == Pipe::Scalar && other < kPipes.size(); ++other) {
      if (drained(static_cast<Pipe>(other)).at > drained(last).at) last = static_cast<Pipe>(other);
    }
    wait(pipe, drained(last), cause_of({kind_, last}));
  }

  template <class Visit>
  void for_each_moment(const Visit& visit) {
    for (State& state : pipes_) {
      visit(state.free);
      visit(state.drained);
    }
    std::ranges::for_each(starts_, visit);
  }

  [[no_unique_address]] typename Observer::Core observer;

 private:
  struct State {
    Moment free;           // when it can start another instruction
    Moment drained;        // when all that it started has finished
    double accounted = 0;  // up to where its time has been counted as busy or waiting
    double stalled = 0;    // the value of `stalled_` when it last received an instruction
    int next = 0;          // the oldest entry in its ring within `starts_`
    bool is_full = false;  // whether that ring has wrapped around
  };

  // Counts the pipe's time that is not yet accounted for, up to `until`, as a wait.
  void account(Pipe pipe, double until, Blame blame) {
    double& accounted = pipes_[index_of(pipe)].accounted;
    const double reached = std::max(accounted, until);
    observer.waited(pipe, accounted, reached, blame);
    totals_[index_of(pipe)].waits[blame.cause] += reached - accounted;
    accounted = reached;
  }

  int kind_;
  int depth_;
  PipeTotals* totals_;
  std::array<State, kPipes.size()> pipes_;
  std::vector<Moment> starts_;  // for each pipe, the start times of its last `depth_` instructions
  double stalled_ = 0;          // the cycles for which Scalar has stalled in this block
  Blame stall_;                 // the cause of Scalar's latest stall
};

}  // namespace piton::simulate
