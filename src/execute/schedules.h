// The two ways in which the blocks of a launch share the host.
#pragma once

#include "execute/launch.h"

namespace piton::execute {

struct Job {
  const Executable& executable;
  const Launch& launch;
  LaunchState& state;
  RunnerPool& pool;
  int64_t blocks;
  int64_t resident;  // how many the chip holds at once
};

// For blocks that cannot see each other: on all threads, while the sink digests earlier traces.
void run_in_parallel(const Job& job);

// For blocks that can: those that the chip holds at once take turns, slice by slice, so a block
// that spins lets the one that it waits for go on. Throws Fault::Deadlock if all of them spin.
void run_in_order(const Job& job);

}  // namespace piton::execute
