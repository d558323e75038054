// Where the cycles of a launch went, step by step. `explain` turns this into source lines.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "target/hardware.h"

namespace piton::simulate {

// What a pipe can wait for: a pipe of either kind of core, another block, or the end of its own.
inline constexpr int kOtherBlock = kMaxCoreKinds * kPipes.size();
inline constexpr int kBlockEnd = kOtherBlock + 1;
inline constexpr int kCauses = kBlockEnd + 1;

inline int cause_of(Unit unit) {
  return static_cast<int>(unit.core * kPipes.size() + index_of(unit.pipe));
}
inline Unit unit_of(int cause) {
  return {cause / static_cast<int>(kPipes.size()), static_cast<Pipe>(cause % kPipes.size())};
}

// The parts of a step's time.
enum class Phase : uint8_t {
  Issue,    // Scalar runs the instructions before it, and hands it over
  Pieces,   // Scalar loops over the pieces of a transfer
  Work,     // it holds its pipe
  Latency,  // its result, or its flag, is on the way
};
inline constexpr size_t kPhases = 4;

// What one core did in one step, over all its runs.
struct StepUse {
  int64_t runs = 0;
  std::array<double, kPhases> busy{};  // `Work` includes the latency that nothing overlaps
  int64_t asked_bytes = 0;
  int64_t moved_bytes = 0;   // in whole requests
  int64_t missed_bytes = 0;  // the part of those that a read did not find in L2
  int64_t rows = 0;
  int64_t unaligned_rows = 0;
};

// A stretch of one pipe's time.
struct Event {
  static constexpr int8_t kBusy = -1;

  double begin;
  double end;
  int step;  // that ran, or is to blame for the wait
  Pipe pipe;
  Phase phase;
  int8_t cause;
  int8_t setter;  // which core of its kind set the flag
};

struct CoreAttribution {
  int kind = 0;
  int slot = 0;
  int instance = 0;
  int64_t blocks = 0;
  double active = 0;  // the cycles for which it had a block
  double start = 0;
  double end = 0;
  std::array<double, kCauses> scalar_waits{};
  std::vector<StepUse> steps;
  std::vector<Event> events;  // in the order of issue
  bool has_all_events = true;
};

// Tables by step have one more row than there are steps, for the prologue of a block.
struct Attribution {
  using Waits = std::array<std::array<double, kCauses>, kPipes.size()>;

  std::vector<CoreAttribution> cores;                   // slot by slot
  std::array<std::vector<Waits>, kMaxCoreKinds> waits;  // by the step that is to blame
  std::array<std::vector<std::array<double, kPhases>>, kMaxCoreKinds> critical;
  double critical_dispatch = 0;
  double launch_cycles = 0;  // what passes before the time 0 of all the above
};

}  // namespace piton::simulate
