#include "passes/tile/route_hand_overs.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "ir/tile/rewriter.h"

namespace piton::passes {
namespace {

using namespace tile;

// A hand-over is a tile in the workspace, together with its views and the inserts that build it.
struct HandOver {
  std::set<Space> sources;       // the memories that its data comes from
  std::set<Space> destinations;  // the memories that read it
  bool is_passed_on = false;     // a loop or a branch carries it
};

class HandOverRouter : public Rewriter {
 public:
  HandOverRouter(const Function& function, const Chip& chip)
      : Rewriter(function), chip_(chip), uses_(count_uses(function)), parents_(function) {
    walk(function.body, [&](const Op& op) { unite_tiles_of(op); });
    walk(function.body, [&](const Op& op) { record_ends(op); });
    walk(function.body, [&](const Op& op) { find_split(op); });
  }

 private:
  bool in_workspace(Value value) const {
    return value && source.type(value).space == Space::Workspace;
  }

  // Returns the union-find root that stands for the hand-over which a workspace tile belongs to.
  Value root_of(Value value) const {
    while (parents_[value]) value = parents_[value];
    return value;
  }

  void unite_tiles_of(const Op& op) {
    if (op.results.size() != 1 || !in_workspace(op.result())) return;
    for (const Value operand : op.operands) {
      if (in_workspace(operand) && root_of(operand) != root_of(op.result()))
        parents_[root_of(op.result())] = root_of(operand);
    }
  }

  void record_ends(const Op& op) {
    if (!op.regions.empty()) {
      for (size_t i = 0; i < op.results.size(); ++i) {
        if (!in_workspace(op.results[i])) continue;
        for (const Value incoming : op.incoming(i))
          hand_overs_[root_of(incoming)].is_passed_on = true;
      }
      return;
    }
    if (op.opcode != Opcode::Move && op.opcode != Opcode::Insert) return;
    const Value from = op.operands[op.opcode == Opcode::Move ? 0 : 1];
    const Value to = op.result();
    if (in_workspace(to) && !in_workspace(from))
      hand_overs_[root_of(to)].sources.insert(source.type(from).space);
    if (in_workspace(from) && !in_workspace(to))
      hand_overs_[root_of(from)].destinations.insert(source.type(to).space);
  }

  // Returns the memory that takes the place of the workspace for this tile, if there is one.
  std::optional<Space> direct_space(Value value) const {
    if (!in_workspace(value)) return std::nullopt;
    const auto found = hand_overs_.find(root_of(value));
    if (found == hand_overs_.end()) return std::nullopt;
    const auto& [sources, destinations, is_passed_on] = found->second;
    if (is_passed_on || sources.empty() || destinations.size() != 1) return std::nullopt;
    const Space to = *destinations.begin();
    const auto has_route = [&](Space from) { return chip_.has_route(from, to); };
    return std::ranges::all_of(sources, has_route) ? std::optional(to) : std::nullopt;
  }

  // Returns whether `start` is the number of the running Vector core, times `extent`.
  bool is_start_of_own_part(Value start, int64_t extent) const {
    if (extent == 1) return source.def(start, Opcode::SubCore) != nullptr;
    const Op* product = source.def(start);
    if (product == nullptr || !product->is(MathOp::Mul)) return false;
    const Values& factors = product->operands;
    return source.def(factors[0], Opcode::SubCore) != nullptr &&
           source.constant(factors[1]) == extent;
  }

  // Records the axis of a slice that gives each Vector core its own part of a moved tile, provided
  // that nothing else uses the tile.
  void find_split(const Op& slice) {
    if (slice.opcode != Opcode::Slice) return;
    const Value whole = slice.operands[0];
    if (direct_space(whole) != Space::UB || uses_[whole] != 1 ||
        source.def(whole, Opcode::Move) == nullptr)
      return;
    const Shape& part = source.type(slice.result()).shape;
    for (size_t axis = 0; axis < part.size(); ++axis) {
      Shape covered = part;
      covered[axis] *= chip_.vector_cores_per_ai_core();
      if (covered == source.type(whole).shape && takes_own_part(slice, axis))
        split_axes_[whole] = static_cast<int64_t>(axis);
    }
  }

  bool takes_own_part(const Op& slice, size_t split_axis) const {
    const Shape& part = source.type(slice.result()).shape;
    for (size_t axis = 0; axis < part.size(); ++axis) {
      const Value start = slice.operands[1 + axis];
      const bool starts_right = axis == split_axis ? is_start_of_own_part(start, part[axis])
                                                   : source.constant(start) == 0;
      if (!starts_right || slice.attrs.steps[axis] != 1) return false;
    }
    return true;
  }

  void rewrite(const Op& op) override {
    if (!op.regions.empty() || op.results.size() != 1) return copy(op);
    const bool receives = op.opcode == Opcode::Move && direct_space(op.operands[0]);
    const bool takes_part = op.opcode == Opcode::Slice && split_axes_.contains(op.operands[0]);
    if (receives || takes_part) return map(op.result(), get(op.operands[0]));

    const std::optional<Space> space = direct_space(op.result());
    if (!space) return copy(op);
    Type type = source.type(op.result());
    type.space = *space;
    Attrs attrs = op.attrs;
    if (const auto split = split_axes_.find(op.result()); split != split_axes_.end()) {
      attrs.split_axis = split->second;
      type.shape[split->second] /= chip_.vector_cores_per_ai_core();
    }
    map(op.result(), b.emit(op.opcode, get_all(op.operands), type, attrs));
  }

  const Chip& chip_;
  ValueMap<int> uses_;
  ValueMap<Value> parents_;
  std::map<Value, HandOver> hand_overs_;  // by union-find root
  std::map<Value, int64_t> split_axes_;   // by the result of the move that is split
};

}  // namespace

bool has_hand_over_routes(const Chip& chip) {
  using enum Space;
  return chip.crosses_cores(L0C, UB) &&
         (chip.has_route(L0C, UB) || chip.has_route(UB, L1) || chip.has_route(L0C, L1));
}

Function route_hand_overs(const Function& function, const Chip& chip) {
  return HandOverRouter(function, chip).run();
}

}  // namespace piton::passes
