// This is the entry point of the executor, which computes a launch's values on the host.
//
// A program is decoded once into an `Executable`. A `Machine` interprets the code of one core, a
// `BlockRunner` interleaves the machines of one block, and a schedule (schedules.h) runs all the
// blocks of the grid. If the launch has a sink, such as the simulator, the machines also record
// traces for it.
#pragma once

#include <span>

#include "execute/block_runner.h"

namespace piton::execute {

struct Launch {
  Grid grid;
  std::span<const int64_t> args;  // host addresses, and the bits of scalars
  int ai_cores;                   // the number of AI Cores on the chip
  int threads = 1;
  buffer::TraceSink* sink = nullptr;  // if not null, it receives the traces
  Watcher* watcher = nullptr;         // if not null, it sees every access to GM
  bool drops_stray_stores = false;    // an out-of-bounds store is reported, and is not an error
};

struct LaunchResult {
  std::vector<OutOfBounds> out_of_bounds;  // sorted by source line
  std::string printed;
};

// Returns how many blocks the chip starts for a grid: one for each program, or fewer if each block
// loops over several programs. Throws if the grid is invalid or too large.
int64_t block_count(const buffer::Program& program, const Grid& grid, int ai_cores);

// Runs a launch. Values and traces do not depend on the number of threads, unless the kernel has a
// race. The calling thread's `StopCheck` (support/stop.h) can interrupt it.
LaunchResult run(const Executable& executable, const Launch& launch, GlobalMemory& memory,
                 RunnerPool& pool);

}  // namespace piton::execute
