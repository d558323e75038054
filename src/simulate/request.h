// A `Request` holds the options of a simulation. The defaults compute only the time and the
// totals, which is the fastest.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <utility>

#include "ir/buffer/trace.h"

namespace piton::simulate {

// `Progress` says how far the simulation of the current launch has come. Any thread may read it.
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
  bool attributes = false;      // whether to find each wait's cause and the critical path
  int64_t timeline_events = 0;  // with `attributes`, how many events to keep for each core
  std::shared_ptr<Progress> progress;
  bool empties_l2 = false;  // whether to start with an empty L2, as a profile's first launch does
  size_t most_trace_words = buffer::kMaxTraceWords;  // the limit on traces that wait to be read

  // The remaining options ask "what if": they estimate the time of an improved kernel that the
  // user has not written yet. With any of them, only the `cycles` of the result are meaningful.

  // The transfers on these source lines (file, line) are timed as if their tiles were contiguous.
  std::set<std::pair<std::string, int>> contiguous_lines;
  bool tiles_start_in_l2 = false;  // whether those tiles are in L2 when they are first read
  bool spreads_evenly = false;     // whether to assume that all cores get an equal share of work
};

}  // namespace piton::simulate
