// A schedule decides in which order, and on which host threads, the blocks of a launch run. There
// are two, and `Executable::is_ordered` chooses between them.
#pragma once

#include "execute/launch.h"

namespace piton::execute {

struct Job {
  const Executable& executable;
  const Launch& launch;
  LaunchState& state;
  RunnerPool& pool;
  int64_t blocks;
  int64_t resident;  // how many blocks the chip holds at once
};

// Runs independent blocks on all threads, while the sink consumes the traces of earlier ones.
void run_in_parallel(const Job& job);

// Runs blocks that may communicate, on one thread and in a fixed order. The blocks that the chip
// would hold at once get time slices round-robin, so a block that spins lets the block that it
// waits for proceed. Throws Fault::Deadlock if all of them spin.
void run_in_order(const Job& job);

}  // namespace piton::execute
