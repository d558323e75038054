// `ScalarCache` models the direct-mapped data cache through which one core's Scalar accesses GM.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "ir/buffer/trace.h"
#include "target/chip.h"

namespace piton::simulate {

class ScalarCache {
 public:
  // Brings the lines of a footprint into the cache, and returns how many of them missed.
  int64_t touch(const Chip& chip, const buffer::Footprint& footprint) {
    const int shift = std::countr_zero(static_cast<uint64_t>(chip.scalar_line_bytes));
    // Most cores never use the cache, so it is allocated on first use.
    lines_.resize(std::max<int64_t>(chip.scalar_cache_bytes >> shift, 1), kEmpty);
    int64_t misses = 0;
    footprint.for_each_row([&](int64_t address) {
      const int64_t last = (address + footprint.row_bytes() - 1) >> shift;
      for (int64_t line = address >> shift; line <= last; ++line) {
        int64_t& cached = lines_[line & (lines_.size() - 1)];
        if (cached != line) ++misses;
        cached = line;
      }
    });
    return misses;
  }

 private:
  static constexpr int64_t kEmpty = -1;

  std::vector<int64_t> lines_;  // the line of GM that each entry holds
};

}  // namespace piton::simulate
