// Vector clocks for the pipes of one block's cores. They say which instructions the program's flags
// and barriers put in order, and share no reasoning with the pass that placed those.
#pragma once

#include <array>
#include <deque>
#include <optional>
#include <utility>
#include <vector>

#include "ir/buffer/program.h"

namespace piton::check {

// One core of a block: its kind, and which of that kind it is.
struct CoreId {
  int kind;
  int instance;
  auto operator<=>(const CoreId&) const = default;
};

// One run of an instruction: the `count`th on a pipe of a core.
struct Epoch {
  CoreId core;
  Pipe pipe;
  int64_t count;
  bool operator==(const Epoch&) const = default;
};

class PipeClocks {
 public:
  explicit PipeClocks(const buffer::Program& program)
      : program_(program), tokens_(program.flags.size() * kMaxCoresOfKind * kMaxCoresOfKind) {}

  Epoch issue(CoreId core, Pipe pipe);
  // Whether `earlier` has surely finished when the pipe starts its next instruction.
  bool has_finished(const Epoch& earlier, CoreId core, Pipe pipe) const;

  // Follows a `set_flag`, a `wait_flag` or a `barrier`. Returns false, and changes nothing, for a
  // wait whose flag has not been set.
  bool synchronise(CoreId core, const buffer::Instr& instr);
  // A signal through GM: what a core has issued before a release precedes any later acquire.
  void release(CoreId core);
  void acquire(CoreId core);

 private:
  static constexpr size_t kLanes = kMaxCoresInBlock * kPipes.size();
  // For each pipe of each core, how many of its instructions are known to have finished.
  using Clock = std::array<int32_t, kLanes>;

  size_t lane_of(CoreId core, Pipe pipe) const;
  Clock drained(CoreId core, Pipe pipe) const;
  std::deque<Clock>& tokens(buffer::FlagId flag, int setter, int waiter);
  // The instances at one end of a flag, as a half-open range.
  std::pair<int, int> partners(CoreId core, const buffer::Flag& flag, Unit end) const;
  bool wait(CoreId core, const buffer::Instr& instr);

  const buffer::Program& program_;
  Clock issued_{};
  std::array<Clock, kLanes> known_{};
  Clock released_{};
  // The sets that no wait has taken yet, by flag, setter and waiter.
  std::vector<std::optional<std::deque<Clock>>> tokens_;
};

}  // namespace piton::check
