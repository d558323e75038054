#include "passes/tile/accumulators.h"

#include <algorithm>
#include <utility>

#include "passes/tile/fuse_dots.h"

namespace piton::passes {
namespace {

using namespace tile;

// A position in the function: a block, the op that has the block, and the innermost loop around it.
struct Place {
  const Op* parent = nullptr;
  const Block* block = nullptr;
  const Op* loop = nullptr;
};

// An edge along which an accumulator may be passed: into a dot's result, or into a result of a loop
// or a branch.
struct Flow {
  Value from;
  Value to;
  Place place;
};

// A loop or a branch.
struct Control {
  const Op* op;
  Values entering;  // the values defined before it that flow somewhere inside it
};

class Finder {
 public:
  explicit Finder(const Function& function)
      : function_(function),
        found_{ValueMap<bool>(function), ValueMap<bool>(function)},
        home_(function),
        depth_(function),
        outgoing_(function),
        twin_(function) {
    collect(function.body, {nullptr, &function.body, nullptr});
  }

  Accumulators run() {
    ValueMap<bool>& in_l0c = found_.in_l0c;
    // First everything that an accumulator flows into is taken to be in L0C. Values are then moved
    // back to UB until the rest can really stay there.
    settle(true, [&](const Flow& flow) { return static_cast<bool>(in_l0c[flow.from]); });
    do {
      settle(false, [&](const Flow& flow) {
        return !starts_accumulator(function_, flow.from) &&
               !(in_l0c[flow.from] && can_hand_on(flow.from));
      });
    } while (evict_conflicts());
    for (const Flow& flow : flows_) {
      if (in_l0c[flow.to]) found_.handed_on[flow.from] = true;
    }
    return std::move(found_);
  }

 private:
  void put(Value value, bool in_l0c) {
    found_.in_l0c[value] = in_l0c;
    if (twin_[value]) found_.in_l0c[twin_[value]] = in_l0c;
  }

  // Sets whether the target of each flow that `applies` is in L0C, until nothing changes.
  template <class Applies>
  void settle(bool state, const Applies& applies) {
    bool changed = true;
    while (changed) {
      changed = false;
      for (const Flow& flow : flows_) {
        if (found_.in_l0c[flow.to] == state || !applies(flow)) continue;
        put(flow.to, state);
        changed = true;
      }
    }
  }

  // Moves conflicting accumulators to UB, and returns whether there were any. Values that flow into
  // each other share one buffer, since nothing copies within L0C. Two of them conflict if they are
  // live at once, as when a loop swaps two accumulators or a branch chooses between them.
  bool evict_conflicts() {
    const ValueMap<bool>& in_l0c = found_.in_l0c;
    ValueMap<Value> parent(function_);  // a union-find of the values that share a buffer
    const auto buffer_of = [&](Value value) {
      Value root = value;
      while (parent[root]) root = parent[root];
      while (parent[value]) value = std::exchange(parent[value], root);
      return root;
    };
    const auto join = [&](Value one, Value other) {
      if (buffer_of(one) != buffer_of(other)) parent[buffer_of(one)] = buffer_of(other);
    };
    for (const Flow& flow : flows_) {
      if (in_l0c[flow.to] && in_l0c[flow.from]) join(flow.from, flow.to);
      if (in_l0c[flow.to] && twin_[flow.to]) join(twin_[flow.to], flow.to);
    }
    const auto has_conflict = [&](Value buffer, const Values& live_together) {
      return std::ranges::count_if(live_together, [&](Value value) {
               return in_l0c[value] && buffer_of(value) == buffer;
             }) > 1;
    };
    Values evicted;
    for (const auto& [op, entering] : controls_) {
      for (const Value result : op->results) {
        const Value buffer = buffer_of(result);
        if (in_l0c[result] && (has_conflict(buffer, op->results) || has_conflict(buffer, entering)))
          evicted.push_back(result);
      }
    }
    for (const Value result : evicted) put(result, false);
    return !evicted.empty();
  }

  void add_flow(Value from, Value to, Place place) {
    for (size_t i = depth_[from]; i < open_.size(); ++i) {
      Values& entering = controls_[open_[i]].entering;
      if (std::ranges::find(entering, from) == entering.end()) entering.push_back(from);
    }
    flows_.push_back({from, to, place});
    outgoing_[from].push_back(place);
  }

  void collect(const Block& block, Place place) {
    const auto define = [&](Value value) {
      home_[value] = place.loop;
      depth_[value] = open_.size();
    };
    std::ranges::for_each(block.args, define);
    for (const Op* op : block.ops) {
      std::ranges::for_each(op->results, define);
      if (op->opcode == Opcode::Dot) {
        found_.in_l0c[op->result()] = true;
        if (op->operands[2]) add_flow(op->operands[2], op->result(), place);
      }
      const Values inits = op->inits();
      const Values carried = op->carried();
      for (size_t i = 0; i < inits.size(); ++i) {
        twin_[op->results[i]] = carried[i];
        add_flow(inits[i], op->results[i], place);
      }
      if (op->regions.empty()) continue;
      open_.push_back(controls_.size());
      controls_.push_back({op, {}});
      for (const Block& region : op->regions) {
        const Place inside{op, &region, op->is_loop() ? op : place.loop};
        collect(region, inside);
        for (size_t i = 0; i < region.yields.size(); ++i)
          add_flow(region.yields[i], op->results[i], inside);
      }
      open_.pop_back();
    }
  }

  // Returns whether the value is passed on only once, or once in each arm of a branch, and not from
  // inside a deeper loop, which would pass it on in every iteration.
  bool can_hand_on(Value value) const {
    const std::vector<Place>& uses = outgoing_[value];
    const bool in_its_loop =
        std::ranges::all_of(uses, [&](const Place& use) { return use.loop == home_[value]; });
    const bool on_both_sides =
        uses.size() == 2 && uses[0].parent == uses[1].parent && uses[0].block != uses[1].block;
    return in_its_loop && (uses.size() == 1 || on_both_sides);
  }

  const Function& function_;
  Accumulators found_;
  std::vector<Flow> flows_;
  std::vector<Control> controls_;
  std::vector<size_t> open_;  // the entries of `controls_` around the current op
  ValueMap<const Op*> home_;  // the innermost loop around each definition
  ValueMap<size_t> depth_;    // how many loops and branches are around each definition
  ValueMap<std::vector<Place>> outgoing_;
  ValueMap<Value> twin_;  // for a loop's result, the matching argument of the body
};

}  // namespace

bool starts_accumulator(const Function& function, Value value) {
  return function.constant(value) == 0 || static_cast<bool>(bias_row(function, value));
}

Accumulators find_accumulators(const Function& function) { return Finder(function).run(); }

}  // namespace piton::passes
