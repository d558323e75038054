// Records which bytes of GM a launch loads, stores and updates. It needs no values, so a dry run
// that computes only what steers the kernel is enough.
#pragma once

#include <atomic>
#include <deque>
#include <string>
#include <vector>

#include "execute/global_memory.h"
#include "execute/watcher.h"

namespace piton::equivalence {

// The accesses of one kind and element type that reach one storage through one parameter.
struct Region {
  int origin;
  execute::Storage storage;
  buffer::Op op;
  DType dtype;
  std::string name;            // the parameter's, if it is known
  std::vector<uint64_t> bits;  // one for each byte of the storage
  // For each instruction, its line and the bytes that it has moved, repeats included.
  std::vector<std::pair<Loc, int64_t>> sites;
};

class Footprint final : public execute::Watcher {
 public:
  void begin(execute::LaunchState& launch, int64_t blocks) override;
  std::unique_ptr<execute::TransferWatch> open(const execute::Machine& machine,
                                               const buffer::Instr& transfer) override;
  bool follows_flags() const override { return false; }
  void follow(const execute::Machine& /*machine*/, const buffer::Instr& /*instr*/) override {}
  void finish(int64_t /*block*/) override {}
  void watch(const execute::Machine& /*machine*/, const buffer::Instr& /*instr*/,
             std::byte* /*out*/, std::span<const std::byte* const> /*ins*/) override {}

  const std::deque<Region>& regions() const { return regions_; }
  // A checksum of how many bytes each block moves with each instruction, wherever they lie.
  uint64_t work_checksum() const { return work_checksum_; }

 private:
  class Watch;
  // A region that an instruction may reach, and the instruction's index among its sites.
  using Target = std::pair<Region*, size_t>;

  Target add_target(const buffer::Instr& transfer, const execute::Storage& storage);

  const buffer::Program* program_ = nullptr;
  std::deque<Region> regions_;
  std::vector<std::vector<Target>> targets_;  // by instruction
  std::atomic<uint64_t> work_checksum_ = 0;
};

}  // namespace piton::equivalence
