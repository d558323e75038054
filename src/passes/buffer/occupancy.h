// Records which addresses of a memory are in use at which times. Neither adding a buffer nor
// finding room for one has to look at every buffer that has been placed.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "passes/buffer/liveness.h"

namespace piton::passes {

// A set of addresses, held as ranges.
class AddressSet {
 public:
  void add(int64_t begin, int64_t end);
  // Returns the lowest address from `from` on at which `bytes` bytes are outside the set.
  int64_t next_gap(int64_t from, int64_t bytes) const;

 private:
  std::map<int64_t, int64_t> ends_;  // maps each range's begin to its end; no two touch
};

// Returns the lowest address at which `bytes` bytes are outside all the sets.
int64_t lowest_gap(std::span<const AddressSet* const> sets, int64_t bytes);

// The addresses in use over time, held in a segment tree whose leaves are the times.
class Occupancy {
 public:
  // All times are less than `times`.
  explicit Occupancy(int times);

  void add(const LiveRange& range, int64_t begin, int64_t end);
  // Returns sets that together hold the addresses in use at any time of `life`.
  std::vector<const AddressSet*> during(const LiveRange& range) const;

 private:
  struct Node {
    AddressSet throughout;  // in use for all of the node's span of time
    AddressSet partly;      // in use by a range that was added here, or further down
  };

  size_t leaves_;
  std::vector<Node> nodes_;
};

}  // namespace piton::passes
