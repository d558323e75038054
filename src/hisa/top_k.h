// `TopK` is an exact top-k that takes linear time. Ties go to the lower index, and NaN ranks below
// every number.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace piton::hisa {

// This class allocates only in its constructor, so it cannot throw inside a parallel region.
class TopK {
 public:
  explicit TopK(int64_t max_scores) : keys_(max_scores), tied_(max_scores) {}

  // Fills `best`, which must be no longer than `scores`, with the indices of the best scores. They
  // are in ascending order, or in order of descending score if `sorted`.
  void select(std::span<const float> scores, std::span<int32_t> best, bool sorted);

 private:
  // Every score whose key is above the threshold's wins.
  struct Threshold {
    uint32_t key;
    size_t quota;  // how many of the scores with exactly this key win too
  };
  Threshold find_threshold(std::span<const uint32_t> keys, size_t wanted);

  std::vector<uint32_t> keys_;
  std::vector<uint32_t> tied_;
};

}  // namespace piton::hisa
