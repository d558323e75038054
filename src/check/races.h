// `RaceFinder` finds races between programs. A race is two accesses by different programs to one
// element, at least one of them a write, that nothing orders. Two atomics do not race, and neither
// do two stores of the same value. A store with a discrete mask reads its whole tile and writes it
// back, so its masked-off lanes count as reads.
#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "check/access_map.h"
#include "check/program_order.h"
#include "execute/machine.h"

namespace piton::check {

struct Race {
  int64_t address;
  AccessId earlier;
  AccessId later;
};

// One finder covers the accesses of one launch to one storage. The storage is divided into shards
// with a lock each, so that threads seldom contend.
class RaceFinder {
 public:
  // `cell_bytes` is a power of two that is no larger than any element accessed. `is_read` says
  // whether the kernel has any load from the storage.
  RaceFinder(const execute::Storage& storage, int64_t cell_bytes, bool is_read,
             const ProgramOrder& order);
  RaceFinder(const RaceFinder&) = delete;
  RaceFinder& operator=(const RaceFinder&) = delete;
  ~RaceFinder();

  // Records the first lanes of a line, before they move, and returns how many. It leaves their
  // shard locked in `held`. The caller must move them before it unlocks, since the next store is
  // compared with the values in memory.
  int64_t add(AccessId access, const execute::Line& line, std::unique_lock<std::mutex>& held);
  // Returns the race at the lowest address, if there is any.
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
