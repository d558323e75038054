// Replays the traces of a launch with vector clocks, and reports each two accesses to the same
// bytes, one of them a write, that the program's flags and barriers leave unordered. It works from
// real addresses and the paths really taken, and covers the on-chip memories too.
//
// It keeps whole traces, so it suits small launches.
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

  std::set<std::string> finish() const;

 private:
  const buffer::Program& program_;
  std::map<int64_t, std::map<int, std::vector<buffer::Word>>> traces_;  // by block, then core
};

}  // namespace piton::check
