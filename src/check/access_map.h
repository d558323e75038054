// An `AccessMap` stores an access id for each cell (the unit of race detection) of a tensor. All
// ids are 0 at first. Tiles cover long runs of cells, so a page of 64 cells stores a single id
// until its cells differ. Only then is it split into an id for each cell.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "check/program_order.h"
#include "support/shape.h"

namespace piton::check {

class AccessMap {
 public:
  using Id = AccessId;

  explicit AccessMap(int64_t cells) : cells_(cells) {}

  // Gives each run of equal ids in a range the id that `change(id, first, count)` returns.
  template <class Change>
  void update(int64_t first, int64_t count, const Change& change) {
    if (pages_.empty()) pages_.resize(ceil_div(cells_, kPage));
    for (const int64_t end = first + count; first < end;) {
      const int64_t low = first & (kPage - 1);
      const int64_t high = std::min(kPage, low + end - first);
      update_page(first - low, low, high, change);
      first += high - low;
    }
  }

  // Gives one cell an id if it has none and its page is already split, and returns whether it did.
  // This is a fast path: if it fails, the caller uses `update`.
  bool claim(int64_t cell, Id id) {
    if (pages_.empty() || pages_[cell / kPage] < kSplit) return false;
    Id& held = split_[pages_[cell / kPage] - kSplit][cell % kPage];
    if (held != 0) return false;
    held = id;
    return true;
  }
  bool is_empty() const { return pages_.empty(); }

  void fill(int64_t first, int64_t count, Id id) {
    update(first, count, [id](Id, int64_t, int64_t) { return id; });
  }

  // Calls `see(id, first, count)` for each run of equal ids other than 0.
  template <class See>
  void visit(int64_t first, int64_t count, const See& see) {
    if (pages_.empty()) return;
    update(first, count, [&](Id id, int64_t from, int64_t length) {
      if (id != 0) see(id, from, length);
      return id;
    });
  }

 private:
  static constexpr int64_t kPage = 64;
  // A page's entry is an id if it is below this. Otherwise it is this plus an index into `split_`.
  static constexpr Id kSplit = kMaxAccessId + 1;

  template <class Change>
  void update_page(int64_t base, int64_t low, int64_t high, const Change& change) {
    Id& entry = pages_[base / kPage];
    if (entry < kSplit) {
      const Id id = change(entry, base + low, high - low);
      if (id == entry) return;
      if (high - low == kPage) {
        entry = id;
        return;
      }
      auto& cells = split_.emplace_back();
      cells.fill(entry);
      std::fill(cells.begin() + low, cells.begin() + high, id);
      entry = kSplit + static_cast<Id>(split_.size() - 1);
      return;
    }
    auto& cells = split_[entry - kSplit];
    while (low < high) {
      int64_t stop = low + 1;
      while (stop < high && cells[stop] == cells[low]) ++stop;
      const Id id = change(cells[low], base + low, stop - low);
      if (id != cells[low]) std::fill(cells.begin() + low, cells.begin() + stop, id);
      low = stop;
    }
  }

  int64_t cells_;
  std::vector<Id> pages_;
  std::vector<std::array<Id, kPage>> split_;
};

}  // namespace piton::check
