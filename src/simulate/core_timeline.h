// The clocks of one core: Scalar issues instructions in order into one in-order queue for each
// pipe.
//
// A flag within a core is always set earlier in the program than it is waited for, so each
// instruction's times follow from those before it, and no queue has to be kept.
#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "chip/chip.h"

namespace piton::simulate {

// What a pipe can wait for: a pipe of either kind of core, or another block.
inline constexpr int kOtherBlock = 2 * kPipes.size();
inline int cause_of(Unit unit) {
  return static_cast<int>(unit.core * kPipes.size() + index_of(unit.pipe));
}

// Cycles, over all cores of a kind.
struct PipeTotals {
  double busy = 0;
  std::array<double, kOtherBlock + 1> waits{};
};

class CoreTimeline {
 public:
  // `totals` has an entry for each pipe of this kind of core.
  CoreTimeline(int kind, int queue_depth, PipeTotals* totals)
      : kind_(kind), depth_(queue_depth), totals_(totals), starts_(kPipes.size() * queue_depth) {}

  void begin_block(double time) {
    pipes_.fill({time, time, time});
    stalled_ = 0;
  }

  // How far Scalar has come. Nothing that it has yet to issue can start earlier.
  double now() const { return pipes_[0].free; }
  // When the pipe could start an instruction that is issued now.
  double ready(Pipe pipe) const { return std::max(now(), pipes_[index_of(pipe)].free); }
  double drained(Pipe pipe) const { return std::max(ready(pipe), pipes_[index_of(pipe)].drained); }

  void spend(double cycles) {
    totals_[0].busy += cycles;
    pipes_[0].accounted = pipes_[0].free += cycles;
  }

  // Puts an instruction into the pipe's queue, and returns when it can start. A full queue stops
  // Scalar until its oldest instruction has started.
  double issue(Pipe pipe) {
    if (pipe == Pipe::Scalar) return now();
    State& state = pipes_[index_of(pipe)];
    double& oldest = starts_[index_of(pipe) * depth_ + state.next];
    if (state.is_full) wait(Pipe::Scalar, oldest, cause_of({kind_, pipe}));
    if (++state.next == depth_) std::tie(state.next, state.is_full) = std::pair(0, true);

    // A pipe with nothing to do waits for whatever held Scalar up, and then for Scalar.
    const double stalled = stalled_ - std::exchange(state.stalled, stalled_);
    if (stalled > 0) account(pipe, std::min(now(), state.accounted + stalled), stall_cause_);
    account(pipe, now(), cause_of({kind_, Pipe::Scalar}));
    return oldest = state.free = ready(pipe);
  }

  // The pipe is taken from when it is ready until `free`, and its result comes `latency` later.
  void occupy(Pipe pipe, double free, double latency) {
    State& state = pipes_[index_of(pipe)];
    state.drained = std::max(state.drained, free + latency);
    totals_[index_of(pipe)].busy +=
        std::max(state.drained, state.accounted) - std::max(state.free, state.accounted);
    state.accounted = std::max(state.drained, state.accounted);
    state.free = free;
  }

  void wait(Pipe pipe, double until, int cause) {
    State& state = pipes_[index_of(pipe)];
    if (until <= state.free) return;
    if (pipe == Pipe::Scalar)
      std::tie(stalled_, stall_cause_) = std::pair(stalled_ + until - state.free, cause);
    account(pipe, until, cause);
    state.free = until;
  }

  // A barrier on Scalar is one on all pipes.
  void barrier(Pipe pipe) {
    Pipe last = pipe;
    for (size_t other = 1; pipe == Pipe::Scalar && other < kPipes.size(); ++other) {
      if (drained(static_cast<Pipe>(other)) > drained(last)) last = static_cast<Pipe>(other);
    }
    wait(pipe, drained(last), cause_of({kind_, last}));
  }

 private:
  struct State {
    double free = 0;       // when it can start another instruction
    double drained = 0;    // when all that it started has finished
    double accounted = 0;  // up to where its time has been counted as busy or waiting
    double stalled = 0;    // `stalled_`, when it was last issued to
    int next = 0;          // in its part of `starts_`
    bool is_full = false;
  };

  void account(Pipe pipe, double until, int cause) {
    double& accounted = pipes_[index_of(pipe)].accounted;
    const double reached = std::max(accounted, until);
    totals_[index_of(pipe)].waits[cause] += reached - std::exchange(accounted, reached);
  }

  int kind_;
  int depth_;
  PipeTotals* totals_;
  std::array<State, kPipes.size()> pipes_;
  std::vector<double> starts_;  // of each pipe's last instructions, as many as its queue holds
  double stalled_ = 0;          // how long Scalar has been held up in this block
  int stall_cause_ = 0;
};

}  // namespace piton::simulate
