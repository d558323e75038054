#include "simulate/l2_cache.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace piton::simulate {

L2Cache::L2Cache(int64_t bytes, int64_t line_bytes)
    : line_shift_(std::countr_zero(static_cast<uint64_t>(line_bytes))),
      capacity_(bytes / line_bytes),
      epoch_lines_(std::max<int64_t>(capacity_ / 256, 1)),
      epochs_(kMaxEpochs) {}

void L2Cache::add_page(size_t page) {
  pages_.resize(std::max(pages_.size(), page + 1));
  pages_[page].resize(kPageLines);
}

void L2Cache::evict_oldest() {
  Epoch& oldest = epochs_[oldest_++ % kMaxEpochs];
  resident_ -= oldest.lines;
  write_backs_ += oldest.dirty;
  oldest = {};
}

void L2Cache::next_epoch() {
  Epoch& closed = epochs_[epoch_++ % kMaxEpochs];
  closed = {closed.lines + current_.lines, closed.dirty + current_.dirty};
  current_ = {};
  while (resident_ > capacity_ || epoch_ - oldest_ >= kMaxEpochs - 1) evict_oldest();
}

int64_t L2Cache::take_write_backs(int64_t wanted) {
  const int64_t taken = std::min(wanted, write_backs_);
  write_backs_ -= taken;
  return taken;
}

void L2Cache::drop(int64_t address, int64_t bytes) {
  const int64_t end =
      std::min((address + bytes - 1) >> line_shift_, (std::ssize(pages_) << kPageShift) - 1);
  for (int64_t line = address >> line_shift_; line <= end; ++line) {
    if (pages_[line >> kPageShift].empty()) {
      line |= kPageLines - 1;  // Skips the rest of a page that was never touched.
      continue;
    }
    const uint32_t stamp = std::exchange(stamp_of(line), 0);
    if (stamp / 2 >= oldest_) {
      Epoch& epoch = epochs_[stamp / 2 % kMaxEpochs];
      --epoch.lines;
      epoch.dirty -= static_cast<int32_t>(stamp & 1U);
      --resident_;
    }
  }
}

void L2Cache::clear() {
  next_epoch();
  while (oldest_ < epoch_) evict_oldest();
  write_backs_ = 0;
}

// The epochs made here have no stamped lines. They only take up room until they are evicted.
void L2Cache::fill_with_dirty_lines() {
  clear();
  while (resident_ + epoch_lines_ <= capacity_) {
    resident_ += epoch_lines_;
    current_.lines = static_cast<int32_t>(epoch_lines_);
    current_.dirty = current_.lines;
    next_epoch();
  }
  // Eviction is by whole epochs, so one is evicted now: the very first miss must pay a write-back.
  evict_oldest();
}

std::optional<L2Cache::Line> L2Cache::find(int64_t address) const {
  const int64_t line = address >> line_shift_;
  const auto page = static_cast<size_t>(line >> kPageShift);
  if (page >= pages_.size() || pages_[page].empty()) return std::nullopt;
  const uint32_t stamp = pages_[page][line & (kPageLines - 1)];
  if (stamp / 2 < oldest_) return std::nullopt;
  return Line{epoch_ - stamp / 2, (stamp & 1U) != 0};
}

std::vector<L2Cache::Epoch> L2Cache::epochs_newest_first() const {
  std::vector<Epoch> epochs;
  for (uint32_t epoch = epoch_; epoch >= oldest_; --epoch)
    epochs.push_back(epochs_[epoch % kMaxEpochs]);
  epochs[0] = {epochs[0].lines + current_.lines, epochs[0].dirty + current_.dirty};
  return epochs;
}

void L2Cache::occupy(int64_t lines, bool are_dirty) {
  while (lines > 0) {
    const auto added = static_cast<int32_t>(std::min(lines, epoch_lines_ - current_.lines));
    lines -= added;
    resident_ += added;
    current_.lines += added;
    current_.dirty += are_dirty ? added : 0;
    if (current_.lines >= epoch_lines_) next_epoch();
  }
}

}  // namespace piton::simulate
