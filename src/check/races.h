// Finds accesses by different programs to one element, at least one of them a write, that nothing
// orders. Atomics do not race with each other, nor do stores of the same value. The masked-off
// lanes that a store with a discrete mask writes back count as read.
#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "check/plane.h"
#include "check/program_order.h"
#include "execute/machine.h"

namespace piton::check {

struct Race {
  int64_t address;
  AccessId earlier;
  AccessId later;
};

// The accesses of one launch to one storage. It is cut into shards, so that threads seldom meet.
class RaceFinder {
 public:
  // No access is smaller than `cell_bytes`, a power of two. `is_read` if any of them is a load.
  RaceFinder(const execute::Storage& storage, int64_t cell_bytes, bool is_read,
             const ProgramOrder& order);
  RaceFinder(const RaceFinder&) = delete;
  RaceFinder& operator=(const RaceFinder&) = delete;
  ~RaceFinder();

  // Adds the first lanes of a line that has not moved yet, and returns how many. They must move
  // under `held`, so that the next store is compared with what this one leaves.
  int64_t add(AccessId access, const execute::Line& line, std::unique_lock<std::mutex>& held);
  // By address.
  std::optional<Race> lowest() const;

 private:
  class Shard;
  struct alignas(64) Slot {
    std::mutex mutex;
    std::unique_ptr<Shard> shard;
  };

  int64_t host_;
  int cell_shift_;
  int shard_shift_;
  bool is_read_;
  const ProgramOrder& order_;
  std::vector<Slot> slots_;
};

}  // namespace piton::check
