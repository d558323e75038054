// `HazardFinder` lets tests verify the flags that the compiler inserts. It replays the traces of a
// launch with vector clocks, and reports every pair of accesses to the same bytes, at least one of
// them a write, that the program's flags and barriers leave unordered. It uses the real addresses
// and the branches really taken, and unlike the checker it covers the on-chip memories too.
//
// It stores whole traces, so it suits only small launches.
#pragma once

#include <map>
#include <set>
#include <string>

#include "ir/buffer/program.h"
#include "ir/buffer/trace.h"

namespace piton::check {

class HazardFinder : public buffer::TraceSink {
 public:
  explicit HazardFinder(const buffer::Program& program) : program_(program) {}

  void consume(std::span<const buffer::TraceBatch> batches) override;
  size_t backlog(int64_t /*block*/) const override { return 0; }
  size_t unstarted_backlog() const override { return 0; }

  // Replays the traces, and returns a description of each hazard.
  std::set<std::string> finish() const;

 private:
  const buffer::Program& program_;
  std::map<int64_t, std::map<int, std::vector<buffer::Word>>> traces_;  // by block, then core
};

}  // namespace piton::check
