#include "passes/tile/accumulators.h"

#include <algorithm>
#include <utility>

#include "passes/tile/fuse_dots.h"

namespace piton::passes {
namespace {

using namespace tile;

struct Place {
  const Op* parent = nullptr;
  const Block* block = nullptr;
  const Op* loop = nullptr;
};

// A value flows into a dot's result, or into a slot of a control op.
struct Flow {
  Value from;
  Value to;
  Place place;
};

struct Control {
  const Op* op;
  Values entering;  // defined before it, and handed on within it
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
    settle(true, [&](const Flow& flow) { return static_cast<bool>(in_l0c[flow.from]); });
    for (bool changed = true; changed; changed = part_rivals()) {
      settle(false, [&](const Flow& flow) {
        return !starts_accumulator(function_, flow.from) &&
               !(in_l0c[flow.from] && can_hand_on(flow.from));
      });
    }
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

  template <class Applies>
  void settle(bool state, const Applies& applies) {
    for (bool changed = true; std::exchange(changed, false);) {
      for (const Flow& flow : flows_) {
        if (found_.in_l0c[flow.to] == state || !applies(flow)) continue;
        put(flow.to, state);
        changed = true;
      }
    }
  }

  // What flows together shares one buffer, since nothing copies within L0C. So a loop or branch
  // that swaps two accumulators, or chooses between them, must do that in UB.
  bool part_rivals() {
    const ValueMap<bool>& in_l0c = found_.in_l0c;
    ValueMap<Value> leader(function_);
    const auto buffer_of = [&](Value value) {
      Value root = value;
      while (leader[root]) root = leader[root];
      while (leader[value]) value = std::exchange(leader[value], root);
      return root;
    };
    const auto join = [&](Value one, Value other) {
      if (buffer_of(one) != buffer_of(other)) leader[buffer_of(one)] = buffer_of(other);
    };
    for (const Flow& flow : flows_) {
      if (in_l0c[flow.to] && in_l0c[flow.from]) join(flow.from, flow.to);
      if (in_l0c[flow.to] && twin_[flow.to]) join(twin_[flow.to], flow.to);
    }
    const auto has_rivals = [&](Value buffer, const Values& live_together) {
      return std::ranges::count_if(live_together, [&](Value value) {
               return in_l0c[value] && buffer_of(value) == buffer;
             }) > 1;
    };
    Values parted;
    for (const auto& [op, entering] : controls_) {
      for (const Value result : op->results) {
        const Value buffer = buffer_of(result);
        if (in_l0c[result] && (has_rivals(buffer, op->results) || has_rivals(buffer, entering)))
          parted.push_back(result);
      }
    }
    for (const Value result : parted) put(result, false);
    return !parted.empty();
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

  // Once in the loop that defines it, or once on each side of a branch.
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
  std::vector<size_t> open_;  // those around what is being collected
  ValueMap<const Op*> home_;  // the innermost loop around each definition
  ValueMap<size_t> depth_;    // how many loops and branches are around it
  ValueMap<std::vector<Place>> outgoing_;
  ValueMap<Value> twin_;  // for a loop's result, the same slot inside the body
};

}  // namespace

bool starts_accumulator(const Function& function, Value value) {
  return function.constant(value) == 0 || static_cast<bool>(bias_row(function, value));
}

Accumulators find_accumulators(const Function& function) { return Finder(function).run(); }

}  // namespace piton::passes
