// Which addresses of a memory are taken, and when. Neither placing a buffer nor finding room for
// one looks at each buffer that has been placed.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "passes/buffer/liveness.h"

namespace piton::passes {

class AddressSet {
 public:
  void add(int64_t begin, int64_t end);
  // The lowest address from `from` on where so many bytes are free.
  int64_t next_gap(int64_t from, int64_t bytes) const;

 private:
  std::map<int64_t, int64_t> ends_;  // by begin; no two ranges touch
};

// The lowest address where so many bytes are free in all the sets.
int64_t lowest_gap(std::span<const AddressSet* const> sets, int64_t bytes);

// A segment tree over time.
class Occupancy {
 public:
  // All times are less than `times`.
  explicit Occupancy(int times);

  void add(const Life& life, int64_t begin, int64_t end);
  // Sets that together hold the addresses that are taken at any time of `life`.
  std::vector<const AddressSet*> during(const Life& life) const;

 private:
  struct Node {
    AddressSet throughout;  // taken for all of the node's time
    AddressSet partly;      // taken by what was added to this node, or to one below it
  };

  size_t leaves_;
  std::vector<Node> nodes_;
};

}  // namespace piton::passes
