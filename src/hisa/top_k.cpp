#include "hisa/top_k.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace piton::hisa {
namespace {

// An integer that orders as the score does. Both zeros get the same one, and NaN gets 0.
uint32_t grade_of(float score) {
  const auto bits = std::bit_cast<uint32_t>(score + 0.0F);
  const auto flip = static_cast<uint32_t>(std::bit_cast<int32_t>(bits) >> 31) | 0x80000000U;
  return std::isnan(score) ? 0 : bits ^ flip;
}

}  // namespace

// A radix select from the top digit down. The bucket at the cut may hold every score.
TopK::Cut TopK::find_cut(std::span<const uint32_t> grades, size_t wanted) {
  constexpr uint32_t kDigits = 1U << 11;
  for (const int shift : {21, 10, 0}) {
    std::array<uint32_t, kDigits> counts{};
    for (const uint32_t grade : grades) ++counts[(grade >> shift) % kDigits];
    uint32_t digit = kDigits - 1;
    for (; counts[digit] < wanted; --digit) wanted -= counts[digit];
    size_t left = 0;
    for (const uint32_t grade : grades) {
      tied_[left] = grade;
      left += (grade >> shift) % kDigits == digit ? 1 : 0;
    }
    grades = {tied_.data(), left};
  }
  return {grades[0], wanted};
}

void TopK::select(std::span<const float> scores, std::span<int32_t> best, bool sorted) {
  if (best.empty()) return;
  std::ranges::transform(scores, grades_.begin(), grade_of);
  Cut cut = find_cut({grades_.data(), scores.size()}, best.size());
  size_t filled = 0;
  for (int32_t place = 0; filled < best.size(); ++place) {
    best[filled] = place;
    filled += grades_[place] > cut.grade ? 1 : 0;
    if (grades_[place] == cut.grade && cut.quota > 0) {
      --cut.quota;
      ++filled;
    }
  }
  if (sorted) std::ranges::sort(best, {}, [&](int32_t at) { return std::pair(~grades_[at], at); });
}

}  // namespace piton::hisa
