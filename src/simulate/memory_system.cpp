#include "simulate/memory_system.h"

#include <algorithm>
#include <cstdlib>

namespace piton::simulate {

double Bandwidth::reserve(double start, int64_t bytes) {
  double needed = static_cast<double>(bytes) * cycles_per_byte_;
  const double alone = start + needed;  // when the transfer would end without contention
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

int64_t Turnarounds::weigh(int64_t read, int64_t written) {
  const auto bytes = static_cast<double>(read + written);
  const double kept = kWindowBytes / (kWindowBytes + bytes);
  read_ = read_ * kept + static_cast<double>(read);
  written_ = written_ * kept + static_cast<double>(written);
  // `mixed` is 0 for reads alone or writes alone, and 1 for an even mix.
  const double mixed = 4 * read_ * written_ / ((read_ + written_) * (read_ + written_));
  return static_cast<int64_t>(bytes * (1 + penalty_ * mixed));
}

// Applies a transfer to L2, and counts its rows, bytes and lines.
MemorySystem::Rows MemorySystem::touch(const buffer::Footprint& footprint, const TimedStep& step) {
  const int64_t row_bytes = footprint.row_bytes();
  const int64_t unit = chip_.request_bytes;
  Rows rows;
  const auto moved = [&](int64_t address) {
    return ((address & (unit - 1)) + row_bytes + unit - 1) & -unit;
  };
  const auto touch_row = [&](int64_t address) {
    ++rows.count;
    rows.moved_bytes += moved(address);
    const L2Cache::Traffic before = rows.lines;
    if (address >= 0) l2_.touch(address, row_bytes, step.writes, rows.lines);
    if ((address & (chip_.block_bytes - 1)) == 0) return;
    ++rows.misaligned;
    // If a misaligned row misses at all, the line that it shares with its neighbour is fetched
    // from HBM again.
    if (rows.lines.missed > before.missed)
      rows.refetched_lines += rows.lines.hits() - before.hits();
  };
  // Walking tiles row by row would take most of the time of a large matmul's simulation.
  const bool is_column = footprint.loops() == 1 && footprint.pieces().size() == 1;
  const int64_t first = is_column ? footprint.pieces()[0] : 0;
  if (is_column && (first & (chip_.block_bytes - 1)) == 0 &&
      l2_.touch_column(first, row_bytes, footprint.count(0), footprint.stride(0), step.writes,
                       rows.lines)) {
    rows.count = footprint.count(0);
    rows.moved_bytes = rows.count * moved(first);
  } else {
    footprint.for_each_row(touch_row);
  }
  if (step.skips_odd_lanes) {
    rows.moved_bytes = round_up(2 * rows.count * row_bytes, unit);
    rows.count = std::min<int64_t>(rows.count, 1);
    rows.misaligned = 0;
    rows.lines.lines = std::max(ceil_div(rows.moved_bytes, chip_.l2_line_bytes), rows.lines.missed);
  }
  return rows;
}

// Returns the extra cycles of short rows that fall within one memory request. Each short row is a
// request of its own, and L2 serves requests for the same address one after another.
double MemorySystem::same_request_cycles(const buffer::Footprint& footprint,
                                         const TimedStep& step) const {
  if (step.short_row_bytes == 0) return 0;
  const bool are_adjacent = footprint.row_bytes() > step.short_row_bytes || footprint.loops() == 0;
  const int64_t pitch =
      are_adjacent ? step.short_row_bytes : std::abs(footprint.stride(footprint.loops() - 1));
  const int64_t rows = footprint.asked_bytes() / step.short_row_bytes;
  const int64_t requests = std::min(rows, rows * pitch / chip_.request_bytes + 1);
  return static_cast<double>(rows - requests) * chip_.same_request_cycles;
}

[[gnu::flatten]] MemorySystem::Served MemorySystem::serve(double start,
                                                          const buffer::Footprint& footprint,
                                                          const TimedStep& step) {
  const Rows rows = touch(footprint, step);
  if (rows.count == 0) return {start};

  // A write allocates its line in L2 without fetching it.
  const int64_t fetched = step.writes ? 0 : rows.lines.missed + rows.refetched_lines;
  const int64_t read_bytes = fetched * chip_.l2_line_bytes;
  const int64_t written_bytes = l2_.take_write_backs(rows.lines.missed) * chip_.l2_line_bytes;
  traffic.l2_bytes += rows.moved_bytes;
  traffic.hbm_read_bytes += read_bytes;
  traffic.hbm_write_bytes += written_bytes;

  const auto share = [](int64_t part, int64_t whole) {
    return part == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
  };
  const Route& route = *step.route;
  const double missed = share(fetched, rows.lines.lines);
  const double per_byte =
      std::max(missed / route.miss_bytes_per_cycle + (1 - missed) / route.bytes_per_cycle,
               share(rows.misaligned, rows.count) / route.misaligned_bytes_per_cycle);
  double done = start + same_request_cycles(footprint, step) +
                std::max(static_cast<double>(rows.moved_bytes) * per_byte,
                         static_cast<double>(rows.count) * route.burst_cycles);
  done = std::max(done, l2_bandwidth_.reserve(start, rows.moved_bytes));
  if (read_bytes + written_bytes == 0) return {done};
  done =
      std::max(done, hbm_bandwidth_.reserve(start, turnarounds_.weigh(read_bytes, written_bytes)));
  // The misses of a DMA overlap, so it pays HBM's latency once. Scalar pays it for each miss.
  const int64_t waits = step.pipe == Pipe::Scalar ? fetched : std::min<int64_t>(fetched, 1);
  return {done, static_cast<double>(waits) * chip_.hbm_latency_cycles};
}

}  // namespace piton::simulate
