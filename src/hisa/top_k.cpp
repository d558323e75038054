#include "hisa/top_k.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace piton::hisa {
namespace {

// Maps a score to an unsigned integer with the same order. Both zeros get the same key, and NaN
// gets the lowest.
uint32_t sort_key(float score) {
  const auto bits = std::bit_cast<uint32_t>(score + 0.0F);
  const auto flip = static_cast<uint32_t>(std::bit_cast<int32_t>(bits) >> 31) | 0x80000000U;
  return std::isnan(score) ? 0 : bits ^ flip;
}

}  // namespace

// Finds the key of the `wanted`-th best score by a radix select, from the top digit down. Each pass
// keeps only the keys whose digit equals the threshold's. That can be all of them, so `tied_` has
// room for every score.
TopK::Threshold TopK::find_threshold(std::span<const uint32_t> keys, size_t wanted) {
  constexpr uint32_t kDigits = 1U << 11;
  for (const int shift : {21, 10, 0}) {
    std::array<uint32_t, kDigits> counts{};
    for (const uint32_t key : keys) ++counts[(key >> shift) % kDigits];
    uint32_t digit = kDigits - 1;
    for (; counts[digit] < wanted; --digit) wanted -= counts[digit];
    size_t left = 0;
    // This loop always writes, and advances only on a match, which avoids an unpredictable branch.
    for (const uint32_t key : keys) {
      tied_[left] = key;
      left += (key >> shift) % kDigits == digit ? 1 : 0;
    }
    keys = {tied_.data(), left};
  }
  return {keys[0], wanted};
}

void TopK::select(std::span<const float> scores, std::span<int32_t> best, bool sorted) {
  if (best.empty()) return;
  std::ranges::transform(scores, keys_.begin(), sort_key);
  Threshold threshold = find_threshold({keys_.data(), scores.size()}, best.size());
  size_t filled = 0;
  // This loop also always writes, and advances only for a winner.
  for (int32_t index = 0; filled < best.size(); ++index) {
    best[filled] = index;
    filled += keys_[index] > threshold.key ? 1 : 0;
    if (keys_[index] == threshold.key && threshold.quota > 0) {
      --threshold.quota;
      ++filled;
    }
  }
  if (sorted) std::ranges::sort(best, {}, [&](int32_t at) { return std::pair(~keys_[at], at); });
}

}  // namespace piton::hisa
