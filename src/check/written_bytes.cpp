#include "check/written_bytes.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "support/error.h"

namespace piton::check {
namespace {

constexpr int64_t kWordBits = 64;

// Calls `visit(word, bits)` for each word that a range of bits covers, with the mask of those bits.
template <class Visit>
void for_each_word(int64_t first, int64_t count, const Visit& visit) {
  for (const int64_t end = first + count; first < end;) {
    const int64_t low = first % kWordBits;
    const int64_t taken = std::min(kWordBits - low, end - first);
    visit(first / kWordBits, ~uint64_t{0} >> (kWordBits - taken) << low);
    first += taken;
  }
}

}  // namespace

WrittenBytes::WrittenBytes(int64_t host, int64_t bytes)
    : storage{host, bytes},
      bits_(reinterpret_cast<uint64_t*>(arena_.reserve(round_up(bytes, kWordBits) / 8))) {}

void WrittenBytes::mark_line(int64_t address, int64_t bytes, int64_t step, int64_t count) {
  ensure(storage.holds(address, bytes) && storage.holds(address + (count - 1) * step, bytes),
         "a write inside its storage");
  if (step == bytes) {
    bytes *= count;
    count = 1;
  }
  // An atomic `or` is slow, so the bits of all lanes in one word are gathered and set together.
  int64_t open = 0;
  uint64_t gathered = 0;
  const auto flush = [&] {
    const std::atomic_ref marks(bits_[open]);
    if (gathered == ~uint64_t{0}) return marks.store(gathered, std::memory_order_relaxed);
    if (gathered != 0) marks.fetch_or(gathered, std::memory_order_relaxed);
  };
  for (int64_t i = 0; i < count; ++i) {
    for_each_word(address - storage.host + i * step, bytes, [&](int64_t word, uint64_t bits) {
      if (word != open) {
        flush();
        gathered = 0;
      }
      open = word;
      gathered |= bits;
    });
  }
  flush();
}

void WrittenBytes::unmark(int64_t address, int64_t bytes) {
  for_each_word(address - storage.host, bytes, [&](int64_t word, uint64_t bits) {
    std::atomic_ref(bits_[word]).fetch_and(~bits, std::memory_order_relaxed);
  });
}

bool WrittenBytes::is_complete() {
  constexpr int64_t kStep = 4096;
  for (; complete_ < storage.bytes; complete_ += kStep) {
    if (!has(storage.host + complete_, std::min(kStep, storage.bytes - complete_))) return false;
  }
  return true;
}

void WrittenBytes::mark_view(int64_t address, int64_t bytes, const Shape& shape,
                             const Shape& strides) {
  if (element_count(shape) == 0) return;
  std::vector<std::pair<int64_t, int64_t>> axes;  // stride and extent
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (strides.at(axis) != 0 && shape[axis] > 1) axes.emplace_back(strides[axis], shape[axis]);
  }
  std::ranges::sort(axes, std::greater());
  // Contiguous inner axes are merged into one long element.
  while (!axes.empty() && axes.back().first == bytes) {
    bytes *= axes.back().second;
    axes.pop_back();
  }
  const auto mark_from = [&](const auto& self, size_t axis, int64_t at) -> void {
    if (axis == axes.size()) return mark_line(at, bytes, bytes, 1);
    for (int64_t i = 0; i < axes[axis].second; ++i) self(self, axis + 1, at + i * axes[axis].first);
  };
  mark_from(mark_from, 0, address);
}

bool WrittenBytes::has(int64_t address, int64_t bytes) const {
  uint64_t missing = 0;
  for_each_word(address - storage.host, bytes, [&](int64_t word, uint64_t bits) {
    missing |= bits & ~std::atomic_ref(bits_[word]).load(std::memory_order_relaxed);
  });
  return missing == 0;
}

}  // namespace piton::check
