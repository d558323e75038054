// Runs a program over a grid.
#pragma once

#include <span>

#include "execute/block_runner.h"

namespace piton::execute {

struct Launch {
  Grid grid;
  std::span<const int64_t> args;  // host addresses, and the bits of scalars
  int groups;                     // the chip's AI Cores
  int threads = 1;
  buffer::TraceSink* sink = nullptr;
  Watcher* watcher = nullptr;
};

struct LaunchResult {
  std::vector<Stray> strays;  // in the order of their lines
  std::string printed;
};

// The blocks that the chip starts for a grid.
int64_t block_count(const buffer::Program& program, const Grid& grid, int groups);

// Values and traces do not depend on the number of threads, unless the kernel has a race.
// The calling thread's check (support/stop.h) can end the launch.
LaunchResult run(const Executable& executable, const Launch& launch, GlobalMemory& memory,
                 RunnerPool& pool);

}  // namespace piton::execute
