#include "simulate/memory_system.h"

#include <algorithm>

namespace piton::simulate {

double Bandwidth::reserve(double start, int64_t bytes) {
  double needed = static_cast<double>(bytes) * cycles_per_byte_;
  const double alone = start + needed;
  for (auto number = static_cast<int64_t>(start / kSpanCycles);; ++number) {
    Span& span = spans_[number % kSpans];
    if (span.number > number) return alone;
    const double total = (span.number == number ? span.used : 0) + needed;
    span = {number, std::min(total, kSpanCycles)};
    if (total <= kSpanCycles)
      return std::max(alone, static_cast<double>(number) * kSpanCycles + total);
    needed = total - kSpanCycles;
  }
}

[[gnu::flatten]] double MemorySystem::serve(double start, const program::Footprint& footprint,
                                            const Route& route, bool writes) {
  const int64_t row_bytes = footprint.row_bytes();
  const int64_t unit = chip_.request_bytes;
  int64_t rows = 0;
  int64_t moved = 0;
  L2Cache::Traffic lines;
  footprint.for_each_row([&](int64_t address) {
    ++rows;
    moved += ((address & (unit - 1)) + row_bytes + unit - 1) & -unit;
    if (address >= 0) l2_.touch(address, row_bytes, writes, lines);
  });
  if (rows == 0) return start;

  // A write takes its line without fetching it.
  const int64_t fetched = writes ? 0 : lines.missed;
  const int64_t written_back = l2_.take_write_backs(lines.missed);
  traffic.l2_bytes += moved;
  traffic.hbm_read_bytes += fetched * chip_.l2_line_bytes;
  traffic.hbm_write_bytes += written_back * chip_.l2_line_bytes;

  const double missed =
      fetched == 0 ? 0 : static_cast<double>(fetched) / static_cast<double>(lines.lines);
  const double per_byte =
      missed / route.miss_bytes_per_cycle + (1 - missed) / route.bytes_per_cycle;
  double done = start + std::max(static_cast<double>(moved) * per_byte,
                                 static_cast<double>(rows) * route.burst_cycles);
  done = std::max(done, l2_bandwidth_.reserve(start, moved));
  const int64_t hbm_bytes = (fetched + written_back) * chip_.l2_line_bytes;
  return hbm_bytes > 0 ? std::max(done, hbm_bandwidth_.reserve(start, hbm_bytes)) : done;
}

}  // namespace piton::simulate
