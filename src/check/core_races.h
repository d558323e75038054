// Finds races inside one block: accesses by its cores or pipes to the same bytes of GM, one of them
// a write, that no flag or barrier orders. The exceptions are those of races.h.
#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "check/pipe_clocks.h"
#include "check/range_map.h"
#include "execute/watcher.h"

namespace piton::check {

struct CoreAccess {
  Epoch epoch;
  const buffer::Instr* instr;
};

struct CoreRace {
  int64_t address;
  CoreAccess earlier;
  CoreAccess later;
};

class CoreRaceFinder {
 public:
  explicit CoreRaceFinder(const buffer::Program& program) : clocks(program), program_(program) {}

  // Adds the first lanes of a line that has not moved yet.
  std::optional<CoreRace> add(const CoreAccess& access, const execute::Line& line, int64_t lanes);
  // Adds a copy to or from the workspace. Only those of different kinds of core can race.
  std::optional<CoreRace> add_hand_over(const CoreAccess& access);

  PipeClocks clocks;

 private:
  // The last access of one kind, by one pipe, to each byte. The stores that are kept for a byte all
  // sent the value that it holds.
  struct History {
    CoreId core;
    Pipe pipe;
    buffer::Op op;
    bool merges;
    RangeMap<CoreAccess> ranges = {};
  };

  bool is_unordered(const CoreAccess& earlier, const CoreAccess& now) const;
  bool follows_a_store(const CoreAccess& load, int64_t begin, int64_t end) const;
  std::optional<CoreRace> add_range(const CoreAccess& now, int64_t begin, int64_t end,
                                    const std::byte* values);
  History& history_of(const CoreAccess& access);

  const buffer::Program& program_;
  std::vector<History> histories_;
  // By buffer, core, pipe, and whether it writes.
  std::map<buffer::BufferId, std::map<std::tuple<CoreId, Pipe, bool>, CoreAccess>> hand_overs_;
};

}  // namespace piton::check
