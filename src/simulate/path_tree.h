// `PathTree` stores the chain of work that led up to each moment of a simulation. The chain of the
// last moment is the critical path.
//
// A chain is a node that points to its parent, so chains share their common past. Each node holds
// some cycles and a tag that says what they were spent on. From time to time the tree is pruned to
// the chains still in use, and the nodes of each unbranched run are summed by tag. The size of the
// tree is thus bounded by the size of the program, however long the launch runs.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace piton::simulate {

class PathTree {
 public:
  using Path = uint32_t;  // the index of a chain's last node; 0 is the empty chain

  explicit PathTree(size_t tags, size_t min_limit = size_t{1} << 17)
      : tags_(tags), min_limit_(min_limit), limit_(min_limit) {}

  Path extend(Path path, uint32_t tag, double cycles) {
    nodes_.push_back({path, tag, cycles});
    return static_cast<Path>(nodes_.size() - 1);
  }

  bool needs_pruning() const { return nodes_.size() > limit_; }
  // Keeps only the paths in `in_use`, and renumbers them in place. All others become invalid.
  void prune(std::span<Path* const> in_use);

  std::vector<double> cycles_by_tag(Path path) const;

 private:
  struct Node {
    Path parent = 0;
    uint32_t tag = 0;
    double cycles = 0;
  };

  size_t tags_;
  size_t min_limit_;
  size_t limit_;
  std::vector<Node> nodes_{1};
};

}  // namespace piton::simulate
