// An exact top-k in linear time. Ties go to the lower place, and NaN ranks below every number.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace piton::hisa {

// It allocates only when it is made, so it cannot throw inside a parallel region.
class TopK {
 public:
  explicit TopK(int64_t most_scores) : grades_(most_scores), tied_(most_scores) {}

  // Fills `best`, which is no longer than `scores`, with the places of the best scores: in
  // ascending order, or by descending score if `sorted`.
  void select(std::span<const float> scores, std::span<int32_t> best, bool sorted);

 private:
  struct Cut {
    uint32_t grade;
    size_t quota;  // how many of exactly that grade win
  };
  Cut find_cut(std::span<const uint32_t> grades, size_t wanted);

  std::vector<uint32_t> grades_;
  std::vector<uint32_t> tied_;
};

}  // namespace piton::hisa
