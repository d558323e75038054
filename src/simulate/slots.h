// The simulator's state for each place where a block can run.
#pragma once

#include <memory>
#include <vector>

#include "simulate/block_traces.h"
#include "simulate/core_timeline.h"
#include "simulate/ring.h"

namespace piton::simulate {

// The times at which a flag within a core was set. Sets and waits alternate, after the presets.
template <class Moment>
struct LocalFlag {
  std::array<Moment, 4> times{};
  uint32_t sets = 0;
  uint32_t waits = 0;
};

template <class Observer>
struct CoreState {
  const TimedCore* code;
  int instance;
  uint32_t event;  // its id in the event queue
  CoreTimeline<Observer> timeline;
  std::vector<LocalFlag<typename Observer::Moment>> flags;
  std::vector<int64_t> cached_lines = {};  // Scalar's data cache, direct-mapped
  int pc = 0;
  bool is_done = false;
  bool is_parked = false;  // on a flag from another core
};

// Where one block runs at a time.
template <class Observer>
struct SlotState {
  using Moment = typename Observer::Moment;

  template <class Visit>
  void for_each_moment(const Visit& visit) {
    visit(end);
    for (Ring<Moment>& times : cross_flags) times.for_each(visit);
    for (CoreState<Observer>& core : cores) {
      core.timeline.for_each_moment(visit);
      for (LocalFlag<Moment>& flag : core.flags) std::ranges::for_each(flag.times, visit);
    }
  }

  int64_t block = buffer::kNone;
  double start = 0;
  Moment end;
  size_t running = 0;
  MemorySystem* memory = nullptr;
  std::vector<CoreState<Observer>> cores;
  std::vector<Ring<Moment>> cross_flags;  // for each flag, setter and waiter
  std::unique_ptr<BlockTrace> trace;
};

}  // namespace piton::simulate
