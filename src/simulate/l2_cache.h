// The L2 that all cores share: write-back, and least recently used lines leave first.
//
// Recency is kept in epochs of 1/256 of the capacity: a line holds the epoch in which it was last
// touched, and the oldest epoch is evicted as a whole. That makes a touch one array access.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

namespace piton::simulate {

class L2Cache {
 public:
  struct Traffic {
    int64_t lines = 0;
    int64_t missed = 0;
  };

  L2Cache(int64_t bytes, int64_t line_bytes);

  void touch(int64_t address, int64_t bytes, bool writes, Traffic& traffic) {
    const int64_t last = (address + bytes - 1) >> line_shift_;
    for (int64_t line = address >> line_shift_; line <= last; ++line) {
      uint32_t& stamp = stamp_of(line);
      ++traffic.lines;
      if ((stamp | (writes ? 0U : 1U)) != (2 * epoch_ | 1U))
        traffic.missed += renew(stamp, writes) ? 0 : 1;
    }
  }

  // Evicted dirty lines go to HBM as new lines need their room: this takes up to `wanted` of them.
  int64_t take_write_backs(int64_t wanted);
  // Forgets the lines of memory that has been freed.
  void drop(int64_t address, int64_t bytes);
  void clear();

 private:
  static constexpr int kPageShift = 12;
  static constexpr uint32_t kMaxEpochs = 1 << 16;
  using Page = std::array<uint32_t, 1 << kPageShift>;  // twice the epoch, plus one if dirty
  struct Epoch {
    int32_t lines = 0;
    int32_t dirty = 0;
  };

  uint32_t& stamp_of(int64_t line) {
    const auto page = static_cast<size_t>(line >> kPageShift);
    if (page >= pages_.size() || !pages_[page]) [[unlikely]]
      add_page(page);
    return (*pages_[page])[line & ((1 << kPageShift) - 1)];
  }

  // Moves a line to the current epoch, and returns whether it was resident.
  bool renew(uint32_t& stamp, bool writes) {
    const bool is_resident = stamp / 2 >= oldest_;
    const uint32_t was_dirty = is_resident ? stamp & 1U : 0;
    if (is_resident) {
      Epoch& old = epochs_[stamp / 2 % kMaxEpochs];
      --old.lines;
      old.dirty -= static_cast<int32_t>(was_dirty);
    } else {
      ++resident_;
    }
    const uint32_t dirty = writes ? 1U : was_dirty;
    stamp = 2 * epoch_ | dirty;
    current_.dirty += static_cast<int32_t>(dirty);
    if (++current_.lines >= epoch_lines_) [[unlikely]]
      next_epoch();
    return is_resident;
  }

  void add_page(size_t page);
  void next_epoch();
  void evict_oldest();

  int line_shift_;
  int64_t capacity_;  // in lines
  int64_t epoch_lines_;
  std::vector<std::unique_ptr<Page>> pages_;
  std::vector<Epoch> epochs_;
  Epoch current_;  // not yet added to its entry of `epochs_`
  uint32_t oldest_ = 1;
  uint32_t epoch_ = 1;
  int64_t resident_ = 0;
  int64_t write_backs_ = 0;
};

}  // namespace piton::simulate
