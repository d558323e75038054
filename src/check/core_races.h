// `CoreRaceFinder` finds races inside one block. A race is two accesses by its cores or pipes to
// the same bytes of GM, at least one of them a write, that no flag or barrier orders. As in
// races.h, two atomics do not race, and neither do two stores of the same value.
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

  // Records the first `lanes` lanes of a line, before they move, and returns any race that they
  // have.
  std::optional<CoreRace> add(const CoreAccess& access, const execute::Line& line, int64_t lanes);
  // Records a copy to or from the workspace. Only copies by different kinds of core can race.
  std::optional<CoreRace> add_hand_over(const CoreAccess& access);

  PipeClocks clocks;

 private:
  // A history holds the latest access to each byte, for one pipe and one kind of access. All the
  // stores that the histories keep for a byte wrote the value that it holds now.
  struct History {
    CoreId core;
    Pipe pipe;
    buffer::Op op;
    bool merges;  // whether these are the reads that precede a store with a discrete mask
    RangeMap<CoreAccess> ranges = {};
  };

  bool is_unordered(const CoreAccess& earlier, const CoreAccess& now) const;
  bool follows_a_store(const CoreAccess& load, int64_t begin, int64_t end) const;
  std::optional<CoreRace> add_range(const CoreAccess& now, int64_t begin, int64_t end,
                                    const std::byte* values);
  History& history_of(const CoreAccess& access);

  const buffer::Program& program_;
  std::vector<History> histories_;
  // These are the latest copies of each workspace buffer, by core, pipe and whether they write.
  std::map<buffer::BufferId, std::map<std::tuple<CoreId, Pipe, bool>, CoreAccess>> hand_overs_;
};

}  // namespace piton::check
