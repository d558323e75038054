#include "passes/buffer/dependences.h"

#include <algorithm>
#include <limits>
#include <map>
#include <tuple>

#include "support/stop.h"

namespace piton::passes {
namespace {

// The dependences that have been given a flag or a barrier. A position here counts the block's
// nodes on through the iterations: node n of the next iteration is at n + length.
class EnforcedDependences {
 public:
  explicit EnforcedDependences(int length) : length_(length) {}

  int end_of(const Dependence& dependence) const {
    return dependence.before + dependence.iterations * length_;
  }

  void add(const Dependence& dependence) {
    Edges& edges = edges_[{dependence.from, dependence.to}];
    const int end = end_of(dependence);
    const auto later = edges.lower_bound(dependence.after);
    if (later != edges.end() && later->second <= end) return;
    const auto added = edges.insert_or_assign(later, dependence.after, end);
    while (added != edges.begin() && std::prev(added)->second >= end) edges.erase(std::prev(added));
  }

  // Returns whether a chain of enforced dependences leads from the start of this one to its end.
  bool imply(const Dependence& dependence) const {
    // For each pipe, this is the first position known to run after the dependence's start. Scalar
    // issues every instruction of its core, so what holds for Scalar holds for the core's pipes.
    std::map<Unit, int> reached;
    const auto reach = [&](Unit unit) {
      const auto own = reached.find(unit);
      const auto scalar = reached.find({unit.core, Pipe::Scalar});
      return std::min(own == reached.end() ? kNever : own->second,
                      scalar == reached.end() ? kNever : scalar->second);
    };
    if (dependence.from.pipe == Pipe::Scalar) reached[dependence.from] = dependence.after + 1;
    const int goal = end_of(dependence);
    bool changed = true;
    while (changed && reach(dependence.to) > goal) {
      changed = false;
      for (const auto& [units, edges] : edges_) {
        const auto [from, to] = units;
        const int start = from == dependence.from ? dependence.after : reach(from);
        if (start >= goal) continue;
        const int end = earliest_end(edges, start);
        if (end > goal || end >= reach(to)) continue;
        reached[to] = end;
        changed = true;
      }
    }
    return reach(dependence.to) <= goal;
  }

 private:
  static constexpr int kNever = std::numeric_limits<int>::max();
  // The edges between two pipes, as a map from start to end. An edge is dropped if another starts
  // no earlier and ends no later, so the ends rise with the starts.
  using Edges = std::map<int, int>;

  // Returns the earliest end of an edge that starts at or after `start`, in any iteration.
  int earliest_end(const Edges& edges, int start) const {
    const auto next = edges.lower_bound(start % length_);
    const int in_same_iteration = next == edges.end() ? kNever : next->second;
    const int in_next_iteration = length_ + edges.begin()->second;
    return start - start % length_ + std::min(in_same_iteration, in_next_iteration);
  }

  int length_;
  std::map<std::pair<Unit, Unit>, Edges> edges_;
};

}  // namespace

std::vector<Dependence> without_implied(std::vector<Dependence> dependences,
                                        const std::vector<Loc>& nodes) {
  const auto length = static_cast<int>(nodes.size());
  EnforcedDependences enforced(length);
  // Short dependences come first, and flags before barriers, since those most often imply others.
  std::ranges::sort(dependences, {}, [&](const Dependence& each) {
    return std::tuple(enforced.end_of(each) - each.after, each.from == each.to, each);
  });
  std::vector<Dependence> needed;
  for (Dependence dependence : dependences) {
    stop_point(nodes[dependence.before]);
    if (enforced.imply(dependence)) continue;
    if (dependence.from == dependence.to) {
      // A barrier waits for all that its pipe has, so the dependence starts at the node before it.
      dependence.after = (dependence.before + length - 1) % length;
      dependence.iterations = dependence.before == 0 ? 1 : 0;
    }
    enforced.add(dependence);
    needed.push_back(dependence);
  }
  return needed;
}

}  // namespace piton::passes
