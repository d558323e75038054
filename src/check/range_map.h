// A `RangeMap` maps disjoint, half-open ranges of addresses to values.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>

namespace piton::check {

template <class T>
class RangeMap {
 public:
  // Calls `see(begin, end, value)` for the part of each range that lies in [begin, end).
  template <class See>
  void visit(int64_t begin, int64_t end, const See& see) const {
    for (auto next = ranges_.upper_bound(begin); next != ranges_.end() && next->second.begin < end;
         ++next)
      see(std::max(begin, next->second.begin), std::min(end, next->first), next->second.value);
  }

  // Removes [begin, end) from each range whose value passes `test`.
  template <class Test>
  void erase_if(int64_t begin, int64_t end, const Test& test) {
    auto next = ranges_.upper_bound(begin);
    while (next != ranges_.end() && next->second.begin < end) {
      const auto range = next++;
      if (!test(range->second.value)) continue;
      if (range->second.begin < begin) ranges_.emplace_hint(range, begin, range->second);
      if (range->first > end) {
        range->second.begin = end;
      } else {
        ranges_.erase(range);
      }
    }
  }

  void assign(int64_t begin, int64_t end, const T& value) {
    erase_if(begin, end, [](const T&) { return true; });
    ranges_.emplace(end, Range{begin, value});
  }

 private:
  struct Range {
    int64_t begin;
    T value;
  };
  std::map<int64_t, Range> ranges_;  // by end
};

}  // namespace piton::check
