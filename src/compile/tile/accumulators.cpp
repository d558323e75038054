#include "compile/tile/accumulators.h"

#include <algorithm>
#include <utility>

#include "compile/tile/fuse_dots.h"

namespace piton::compile {
namespace {

using namespace ir;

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

class Finder {
 public:
  explicit Finder(const Function& function)
      : function_(function),
        found_{ValueMap<bool>(function), ValueMap<bool>(function)},
        home_(function),
        outgoing_(function),
        twin_(function) {
    collect(function.body, {nullptr, &function.body, nullptr});
  }

  Accumulators run() {
    ValueMap<bool>& in_l0c = found_.in_l0c;
    const auto settle = [&](bool state, const auto& applies) {
      for (bool changed = true; std::exchange(changed, false);) {
        for (const Flow& flow : flows_) {
          if (in_l0c[flow.to] == state || !applies(flow)) continue;
          in_l0c[flow.to] = state;
          if (twin_[flow.to]) in_l0c[twin_[flow.to]] = state;
          changed = true;
        }
      }
    };
    settle(true, [&](const Flow& flow) { return static_cast<bool>(in_l0c[flow.from]); });
    settle(false, [&](const Flow& flow) {
      return !starts_accumulator(function_, flow.from) &&
             !(in_l0c[flow.from] && can_hand_on(flow.from));
    });
    for (const Flow& flow : flows_) {
      if (in_l0c[flow.to]) found_.handed_on[flow.from] = true;
    }
    return std::move(found_);
  }

 private:
  void add_flow(Value from, Value to, Place place) {
    flows_.push_back({from, to, place});
    outgoing_[from].push_back(place);
  }

  void collect(const Block& block, Place place) {
    for (const Value arg : block.args) home_[arg] = place.loop;
    for (const Op* op : block.ops) {
      for (const Value result : op->results) home_[result] = place.loop;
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
      for (const Block& region : op->regions) {
        const Place inside{op, &region, op->is_loop() ? op : place.loop};
        collect(region, inside);
        for (size_t i = 0; i < region.yields.size(); ++i)
          add_flow(region.yields[i], op->results[i], inside);
      }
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
  ValueMap<const Op*> home_;  // the innermost loop around each definition
  ValueMap<std::vector<Place>> outgoing_;
  ValueMap<Value> twin_;  // for a loop's result, the same slot inside the body
};

}  // namespace

bool starts_accumulator(const Function& function, Value value) {
  return function.constant(value) == 0 || static_cast<bool>(bias_row(function, value));
}

Accumulators find_accumulators(const Function& function) { return Finder(function).run(); }

}  // namespace piton::compile
