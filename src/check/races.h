// Finds accesses by different programs to one element, at least one of them a write, that nothing
// orders. Atomics do not race with each other, nor do stores of the same value.
#pragma once

#include <optional>
#include <unordered_map>

#include "check/plane.h"
#include "execute/watcher.h"

namespace piton::check {

struct Access {
  const program::Instr* instr = nullptr;
  int32_t block = 0;
  int32_t epoch = 0;      // how often its program had released before it
  Plane::Id partner = 0;  // another program's access of the same kind, which is not ordered with it

  bool operator==(const Access&) const = default;
};

// What locks, counters and flags order. An access comes before whatever follows any acquire that
// comes after its program's next release. Which word each went through is not asked, so a chain of
// hand-overs is never taken for a race. Only launches that run in one fixed order can acquire.
class ProgramOrder {
 public:
  ProgramOrder(int64_t blocks, bool has_acquires) : programs_(has_acquires ? blocks : 0) {}

  int32_t epoch_of_access(int32_t block);
  void release(int32_t block);
  void acquire(int32_t block);
  bool comes_before(const Access& earlier, int32_t block) const;

 private:
  struct History {
    std::vector<int64_t> releases;
    int64_t acquired = 0;
    bool has_accessed = false;  // since its last release
  };

  std::vector<History> programs_;
  int64_t clock_ = 0;
};

struct Race {
  int64_t address;
  Access earlier;
  Access later;
};

// The accesses of one launch to one storage. One thread at a time may use it.
class RaceFinder {
 public:
  // No access is smaller than `cell_bytes`, a power of two.
  RaceFinder(const execute::Storage& storage, int64_t cell_bytes, const ProgramOrder& order);

  // The lines that follow belong to this access, and have not moved yet.
  void begin(const Access& access);
  void add(const execute::Line& line);

  std::optional<Race> lowest;  // by address

 private:
  using Id = Plane::Id;
  struct Hash {
    size_t operator()(const Access& access) const;
  };

  Id id_of(const Access& access);
  const Access* rival_in(Id id) const;
  Id joined(Id id);
  void note(int64_t address, const Access& earlier);
  void check_against(Plane& plane, int64_t first, int64_t count);
  void add_run(int64_t address, int64_t bytes, const std::byte* values);
  void add_store(int64_t first, int64_t count, const std::byte* values);
  int64_t address_of(int64_t cell) const { return host_ + (cell << shift_); }

  int64_t host_;
  int shift_;
  const ProgramOrder& order_;
  Plane loads_;
  Plane stores_;
  Plane atomics_;
  std::vector<Access> accesses_{1};
  std::unordered_map<Access, Id, Hash> ids_;

  Access current_;
  Id current_id_ = 0;
  std::pair<Id, Id> last_join_;
};

}  // namespace piton::check
