#include "simulate/path_tree.h"

#include <algorithm>
#include <utility>

namespace piton::simulate {

void PathTree::prune(std::span<Path* const> in_use) {
  // First mark the nodes that stay: those in use, and those at which two live chains branch.
  // `uses` counts a node's live children, up to `kStays`.
  constexpr uint8_t kStays = 2;
  std::vector<uint8_t> uses(nodes_.size());
  uses[0] = kStays;
  for (const Path* path : in_use) uses[*path] = kStays;
  std::vector<Path> staying;
  for (auto node = static_cast<Path>(nodes_.size() - 1); node > 0; --node) {
    if (uses[node] == 0) continue;
    if (uses[node] == kStays) staying.push_back(node);
    uint8_t& above = uses[nodes_[node].parent];
    if (above < kStays) ++above;
  }

  // Then rebuild the tree from the root. The run of nodes above each node that stays is replaced
  // with one node for each tag in the run.
  std::vector<Node> pruned(1);
  std::vector<double> sums(tags_);
  std::vector<uint32_t> tags;
  for (size_t i = staying.size(); i-- > 0;) {
    Path node = staying[i];
    do {
      const auto [parent, tag, cycles] = nodes_[node];
      if (sums[tag] == 0) tags.push_back(tag);
      sums[tag] += cycles;
      node = parent;
    } while (uses[node] != kStays);
    // Once a node has been moved, its `parent` holds its new number.
    Path moved = nodes_[node].parent;
    for (const uint32_t tag : tags) {
      pruned.push_back({moved, tag, std::exchange(sums[tag], 0)});
      moved = static_cast<Path>(pruned.size() - 1);
    }
    tags.clear();
    nodes_[staying[i]].parent = moved;
  }
  for (Path* path : in_use) *path = nodes_[*path].parent;
  nodes_.assign(pruned.begin(), pruned.end());
  limit_ = std::max(min_limit_, 4 * nodes_.size());
}

std::vector<double> PathTree::cycles_by_tag(Path path) const {
  std::vector<double> sums(tags_);
  for (; path != 0; path = nodes_[path].parent) sums[nodes_[path].tag] += nodes_[path].cycles;
  return sums;
}

}  // namespace piton::simulate
