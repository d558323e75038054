// `L2Cache` models the L2 that all cores share. It is a write-back cache that evicts the least
// recently used lines first.
//
// Recency is approximated by epochs, each of which covers 1/256 of the capacity. Every line of GM
// has a stamp that holds the epoch in which it was last touched, and the oldest epoch is evicted as
// a whole. A line is resident if its epoch has not been evicted, so a lookup is one array access.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

namespace piton::simulate {

class L2Cache {
 public:
  // This counts the lines that some accesses touched, and how many of them missed.
  struct Traffic {
    int64_t lines = 0;
    int64_t missed = 0;

    int64_t hits() const { return lines - missed; }
  };

  // This counts the resident lines that were last touched in one epoch.
  struct Epoch {
    int32_t lines = 0;
    int32_t dirty = 0;
  };
  struct Line {
    uint32_t age;  // in epochs
    bool is_dirty;
  };

  L2Cache(int64_t bytes, int64_t line_bytes);

  // Reads or writes a range of bytes, and adds its lines to `traffic`.
  void touch(int64_t address, int64_t bytes, bool writes, Traffic& traffic) {
    const int64_t first = address >> line_shift_;
    touch_lines(first, ((address + bytes - 1) >> line_shift_) + 1 - first, 1, writes, traffic);
  }

  // Touches `rows` rows that are `pitch` bytes apart, faster than `touch` on each of them. Each row
  // must lie within one line and at the same offset in it, as the rows of a matrix tile usually do.
  // Otherwise this does nothing and returns false.
  bool touch_column(int64_t address, int64_t bytes, int64_t rows, int64_t pitch, bool writes,
                    Traffic& traffic) {
    const int64_t first = address >> line_shift_;
    const int64_t step = pitch >> line_shift_;
    if (address < 0 || step <= 0 || step << line_shift_ != pitch ||
        (address + bytes - 1) >> line_shift_ != first)
      return false;
    touch_lines(first, rows, step, writes, traffic);
    return true;
  }

  // Takes up to `wanted` evicted dirty lines that still have to be written to HBM, and returns
  // their number. Eviction is by epoch, but a write-back is charged when a miss needs the room.
  int64_t take_write_backs(int64_t wanted);
  // Forgets the lines of memory that has been freed.
  void drop(int64_t address, int64_t bytes);
  void clear();
  // Leaves L2 as a benchmark's flush does: full of the dirty lines of some other buffer.
  void fill_with_dirty_lines();

  // The remaining functions serve to save and restore the contents.
  int64_t lines() const { return capacity_; }
  int64_t line_bytes() const { return int64_t{1} << line_shift_; }
  std::optional<Line> find(int64_t address) const;
  std::vector<Epoch> epochs_newest_first() const;
  // Fills part of the cache with lines that belong to no known tensor.
  void occupy(int64_t lines, bool are_dirty);
  int64_t write_backs() const { return write_backs_; }
  void set_write_backs(int64_t lines) { write_backs_ = lines; }

 private:
  static constexpr int kPageShift = 12;
  static constexpr int64_t kPageLines = 1 << kPageShift;
  static constexpr uint32_t kMaxEpochs = 1 << 16;
  // A page holds the stamps of consecutive lines, and is empty until one of them is touched.
  // A stamp is twice the epoch, plus one if the line is dirty.
  using Page = std::vector<uint32_t>;

  uint32_t& stamp_of(int64_t line) {
    const auto page = static_cast<size_t>(line >> kPageShift);
    if (page >= pages_.size() || pages_[page].empty()) [[unlikely]]
      add_page(page);
    return pages_[page][line & (kPageLines - 1)];
  }

  // Touches `count` lines that are `step` lines apart. Neighbouring lines usually have the same
  // stamp, so they are updated in runs.
  void touch_lines(int64_t line, int64_t count, int64_t step, bool writes, Traffic& traffic) {
    traffic.lines += count;
    while (count > 0) {
      uint32_t* const stamps = &stamp_of(line);
      const int64_t reach = std::min(std::min(count, epoch_lines_ - current_.lines) * step,
                                     kPageLines - line % kPageLines);
      int32_t run = 1;
      while (run * step < reach && stamps[run * step] == stamps[0]) ++run;
      const bool is_current = (stamps[0] | (writes ? 0U : 1U)) == (2 * epoch_ | 1U);
      if (!is_current && !renew(stamps, run, step, writes)) traffic.missed += run;
      line += run * step;
      count -= run;
    }
  }

  // Moves lines with equal stamps to the current epoch, and returns whether they were resident.
  bool renew(uint32_t* stamps, int32_t lines, int64_t step, bool writes) {
    const bool is_resident = *stamps / 2 >= oldest_;
    const bool was_dirty = is_resident && (*stamps & 1U) != 0;
    if (is_resident) {
      Epoch& old = epochs_[*stamps / 2 % kMaxEpochs];
      old.lines -= lines;
      old.dirty -= was_dirty ? lines : 0;
    } else {
      resident_ += lines;
    }
    const bool is_dirty = writes || was_dirty;
    const uint32_t stamp = 2 * epoch_ | (is_dirty ? 1U : 0U);
    for (int64_t i = 0; i < lines; ++i) stamps[i * step] = stamp;
    current_.dirty += is_dirty ? lines : 0;
    current_.lines += lines;
    if (current_.lines >= epoch_lines_) [[unlikely]]
      next_epoch();
    return is_resident;
  }

  void add_page(size_t page);
  void next_epoch();
  void evict_oldest();

  int line_shift_;
  int64_t capacity_;  // in lines
  int64_t epoch_lines_;
  std::vector<Page> pages_;
  std::vector<Epoch> epochs_;
  Epoch current_;        // the lines of the current epoch, not yet added to its entry of `epochs_`
  uint32_t oldest_ = 1;  // the oldest epoch that is still resident
  uint32_t epoch_ = 1;   // the current epoch
  int64_t resident_ = 0;
  int64_t write_backs_ = 0;
};

}  // namespace piton::simulate
