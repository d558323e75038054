#include "passes/buffer/occupancy.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace piton::passes {
namespace {

// Calls `visit(node, is_covered)` for the fewest nodes that cover the span, and their ancestors.
template <class Visit>
void for_each_node(size_t node, size_t first, size_t count, LiveRange::Span span,
                   const Visit& visit) {
  const size_t last = first + count - 1;
  if (std::cmp_greater(first, span.last) || std::cmp_less(last, span.first)) return;
  const bool is_covered =
      std::cmp_less_equal(span.first, first) && std::cmp_less_equal(last, span.last);
  visit(node, is_covered);
  if (is_covered) return;
  for_each_node(2 * node, first, count / 2, span, visit);
  for_each_node(2 * node + 1, first + count / 2, count / 2, span, visit);
}

}  // namespace

void AddressSet::add(int64_t begin, int64_t end) {
  auto after = ends_.upper_bound(begin);
  const bool extends = after != ends_.begin() && std::prev(after)->second >= begin;
  const auto range = extends ? std::prev(after) : ends_.emplace_hint(after, begin, end);
  int64_t& reach = range->second;
  reach = std::max(reach, end);
  for (; after != ends_.end() && after->first <= reach; after = ends_.erase(after))
    reach = std::max(reach, after->second);
}

int64_t AddressSet::next_gap(int64_t from, int64_t bytes) const {
  auto next = ends_.upper_bound(from);
  if (next != ends_.begin()) from = std::max(from, std::prev(next)->second);
  for (; next != ends_.end() && next->first < from + bytes; ++next) from = next->second;
  return from;
}

int64_t lowest_gap(std::span<const AddressSet* const> sets, int64_t bytes) {
  int64_t address = 0;
  int64_t before = -1;
  while (address != before) {
    before = address;
    for (const AddressSet* set : sets) address = set->next_gap(address, bytes);
  }
  return address;
}

Occupancy::Occupancy(int times)
    : leaves_(std::bit_ceil(static_cast<size_t>(times))), nodes_(2 * leaves_) {}

void Occupancy::add(const LiveRange& range, int64_t begin, int64_t end) {
  for (const LiveRange::Span span : range.spans()) {
    for_each_node(1, 0, leaves_, span, [&](size_t node, bool is_covered) {
      nodes_[node].partly.add(begin, end);
      if (is_covered && node < leaves_) nodes_[node].throughout.add(begin, end);
    });
  }
}

std::vector<const AddressSet*> Occupancy::during(const LiveRange& range) const {
  std::vector<const AddressSet*> sets;
  for (const LiveRange::Span span : range.spans()) {
    for_each_node(1, 0, leaves_, span, [&](size_t node, bool is_covered) {
      sets.push_back(is_covered ? &nodes_[node].partly : &nodes_[node].throughout);
    });
  }
  return sets;
}

}  // namespace piton::passes
