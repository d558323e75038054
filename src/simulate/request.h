// What a simulation is asked for, beyond the launch's time. The default is the quickest.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <utility>

#include "ir/buffer/trace.h"

namespace piton::simulate {

// How far the current launch has come. Another thread may read it.
struct Progress {
  void begin(int64_t all_blocks) {
    advance(0, 0);
    blocks = all_blocks;
  }
  void advance(int64_t finished, double time) {
    finished_blocks = finished;
    cycles = time;
  }

  std::atomic<int64_t> blocks = 0;
  std::atomic<int64_t> finished_blocks = 0;
  std::atomic<double> cycles = 0;
};

struct Request {
  bool attributes = false;      // finds each wait's cause, and the critical path
  int64_t timeline_events = 0;  // with that, keeps so many of each core's first events
  std::shared_ptr<Progress> progress;
  bool empties_l2 = false;  // first, as it is before the first launch of a profile
  size_t most_trace_words = buffer::kMaxTraceWords;

  // These time a kernel that the user has yet to write. Only the result's `cycles` has meaning.
  std::set<std::pair<std::string, int>> contiguous_lines;  // whose tiles are each one aligned run
  bool tiles_start_in_l2 = false;                          // where those tiles are at first
  bool spreads_evenly = false;                             // all cores get an equal share of work
};

}  // namespace piton::simulate
