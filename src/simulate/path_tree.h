// The chains of work that led up to each moment of a simulation. The chain of the last moment is
// the critical path.
//
// A moment holds one node, and a node names its parent, so chains share their past. Now and then
// the tree is pruned to the moments still in use, and each unbranched stretch is summed by tag.
// That bounds it by the size of the program, however long the launch runs.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace piton::simulate {

class PathTree {
 public:
  using Path = uint32_t;  // 0 is the empty one

  explicit PathTree(size_t tags, size_t least_limit = size_t{1} << 17)
      : tags_(tags), least_limit_(least_limit), limit_(least_limit) {}

  Path extend(Path path, uint32_t tag, double cycles) {
    nodes_.push_back({path, tag, cycles});
    return static_cast<Path>(nodes_.size() - 1);
  }

  bool needs_pruning() const { return nodes_.size() > limit_; }
  // Renumbers the paths in use. All others become invalid.
  void prune(std::span<Path* const> in_use);

  std::vector<double> cycles_by_tag(Path path) const;

 private:
  struct Node {
    Path parent = 0;
    uint32_t tag = 0;
    double cycles = 0;
  };

  size_t tags_;
  size_t least_limit_;
  size_t limit_;
  std::vector<Node> nodes_{1};
};

}  // namespace piton::simulate
