#include "passes/tile/split_subtiles.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "ir/tile/dma.h"
#include "ir/tile/eliminate_dead_code.h"
#include "ir/tile/origins.h"
#include "ir/tile/rewriter.h"
#include "passes/tile/cuts.h"
#include "passes/tile/sides.h"

namespace piton::passes {
namespace {

using namespace tile;

// This rewriter emits each op both whole and as the running core's part. Dead-code elimination then
// removes the forms that nothing uses.
class SubtileSplitter : public Rewriter {
 public:
  SubtileSplitter(const Function& function, int vector_cores, bool may_race)
      : Rewriter(function), vector_cores_(vector_cores), cuts_(function, vector_cores) {
    if (!sides_of(function, function.body).both() || !choose_axes() ||
        (!may_race && cores_would_race()))
      roots_.clear();
  }

 private:
  // Picks the axis to cut for each store and hand-over. Returns false if one of them has none.
  bool choose_axes() {
    const ValueMap<int> uses = count_uses(source);
    bool possible = true;
    walk(source.body, [&](const Op& op) {
      const bool must_run_once =
          op.opcode == Opcode::Print || (op.opcode == Opcode::DmaAtomic && uses[op.result()] > 0);
      if (must_run_once || op.opcode == Opcode::SubCore) possible = false;
      const Value sent = sent_tile(source, op);
      if (!possible || !sent || source.type(sent).space != Space::UB) return;
      const int axis = roots_[&op] = cuts_.demand_sent(op);
      // A lone element is stored by core 0.
      possible =
          axis != Cuts::kWhole || (is_dma(op) && element_count(source.type(sent).shape) == 1);
    });
    return possible;
  }

  std::vector<int> cut_axes(const Op& access) const {
    return access.opcode == Opcode::DmaLoad ? cuts_.axes(access.result())
                                            : std::vector{roots_.at(&access)};
  }

  // Returns whether one core's part of `write` may overlap another core's part of `other`. It
  // cannot if both cover the same bytes and are cut alike. The executor orders the unrolled copies
  // of one store, as it does the iterations of a loop.
  bool may_cross(const Op& write, const Op& other) const {
    const Dma one = Dma::of(source, write);
    const Dma two = Dma::of(source, other);
    const bool is_unrolled = write.opcode == other.opcode && write.loc == other.loc;
    return cut_axes(write) != cut_axes(other) || (one.base != two.base && !is_unrolled) ||
           (one.terms != two.terms && !is_unrolled) ||
           (!one.terms.empty() && write.opcode != other.opcode) ||
           source.type(one.value) != source.type(Dma::tile_of(other)) ||
           !std::ranges::equal(one.axes, two.axes, {}, &Dma::Axis::stride, &Dma::Axis::stride);
  }

  bool cores_would_race() const {
    const ValueMap<ParamId> origins = pointer_origins(source);
    bool races = false;
    walk(source.body, [&](const Op& access) {
      if (!is_dma(access) || source.type(Dma::tile_of(access)).space != Space::UB) return;
      for (const auto& [write, axis] : roots_) {
        if (write == &access || !is_dma(*write) ||
            !may_alias(origins[access.operands[0]], origins[write->operands[0]]))
          continue;
        races |= may_cross(*write, access) &&
                 !(axis == Cuts::kWhole && cut_axes(access) == std::vector{axis});
      }
    });
    return races;
  }

  Value sub_core() { return b.emit(Opcode::SubCore, {}, {DType::I32}); }

  void rewrite_root(const Op& op, int axis) {
    if (axis != Cuts::kWhole) {
      const Value handed = cuts_.emit_sent(b, op, {axis, vector_cores_, sub_core()}, part_of_);
      if (handed) map(op.result(), handed);
      return;
    }
    b.branch(b.math(MathOp::Eq, {sub_core(), b.i32(0)}), [&](bool is_first) {
      if (is_first) copy(op);
      return Values{};
    });
  }

  void rewrite_control(const Op& op) {
    const auto with_parts = [&](const Values& old) {
      Values values = get_all(old);
      for (size_t i = 0; i < old.size(); ++i) {
        for (const int axis : cuts_.axes(op.results[i])) values.push_back(part_of_(old[i], axis));
      }
      return values;
    };
    const auto adopt = [&](const Values& old, const Values& values) {
      map_all(old, values);
      size_t next = old.size();
      for (size_t i = 0; i < old.size(); ++i) {
        for (const int axis : cuts_.axes(op.results[i])) parts_[{old[i], axis}] = values[next++];
      }
    };
    adopt(op.results,
          rebuild(op, with_parts(op.inits()), [&](const Block& old, const Values& carried) {
            adopt(op.carried(), carried);
            rewrite_ops(old);
            return with_parts(old.yields);
          }));
  }

  void rewrite(const Op& op) override {
    if (roots_.empty()) return copy(op);
    if (!op.regions.empty()) return rewrite_control(op);
    if (const auto root = roots_.find(&op); root != roots_.end())
      return rewrite_root(op, root->second);
    copy(op);
    for (const Value result : op.results) {
      for (const int axis : cuts_.axes(result)) {
        parts_[{result, axis}] = cuts_.emit(b, op, {axis, vector_cores_, sub_core()}, part_of_);
      }
    }
  }

  int vector_cores_;
  Cuts cuts_;
  std::map<const Op*, int> roots_;  // each store or hand-over from UB, and the axis that is cut
  std::map<std::pair<Value, int>, Value> parts_;
  Cuts::PieceOf part_of_ = [this](Value old, int axis) {
    return axis == Cuts::kWhole ? get(old) : parts_.at({old, axis});
  };
};

// Returns whether one core may write its part of a tensor that all cores load whole.
bool overwrites_shared_load(const Function& split) {
  const ValueMap<ParamId> origins = pointer_origins(split);
  ValueMap<bool> differs(split);  // whether the value differs from core to core
  std::vector<ParamId> shared;
  std::vector<ParamId> written;
  walk(split.body, [&](const Op& op) {
    const bool is_own = op.opcode == Opcode::SubCore ||
                        std::ranges::any_of(op.operands, [&](Value v) { return v && differs[v]; });
    for (const Value result : op.results) differs[result] = is_own;
    if (!is_dma(op) || split.type(Dma::tile_of(op)).space != Space::UB) return;
    if (is_own != (op.opcode == Opcode::DmaLoad))
      (is_own ? written : shared).push_back(origins[op.operands[0]]);
  });
  return std::ranges::find_first_of(shared, written, may_alias) != shared.end();
}

// Returns whether a tile that depends on the result of a dot is reduced to one element.
bool reduces_product_to_one(const Function& function) {
  ValueMap<bool> from_product(function);
  const auto is_marked = [&](Value value) { return value && from_product[value]; };
  bool found = false;
  for (bool changed = true; std::exchange(changed, false) && !found;) {
    const auto mark = [&](Value value) {
      changed |= !from_product[value];
      from_product[value] = true;
    };
    walk(function.body, [&](const Op& op) {
      for (size_t i = 0; i < op.results.size(); ++i) {
        const Values inputs = op.regions.empty() ? op.operands : op.incoming(i);
        if (op.opcode != Opcode::Dot && std::ranges::none_of(inputs, is_marked)) continue;
        mark(op.results[i]);
        if (op.is_loop()) mark(op.carried()[i]);
        found |=
            op.opcode == Opcode::Reduce && element_count(function.type(op.result()).shape) == 1;
      }
    });
  }
  return found;
}

// Returns whether Vector stores to a tensor that it also loads.
bool stores_what_it_loads(const Function& function) {
  const ValueMap<ParamId> origins = pointer_origins(function);
  std::vector<ParamId> loaded;
  std::vector<ParamId> stored;
  walk(function.body, [&](const Op& op) {
    if (!is_dma(op)) return;
    const Type& type = function.type(Dma::tile_of(op));
    if (type.is_scalar() || type.space != Space::UB || !origins[op.operands[0]]) return;
    (op.opcode == Opcode::DmaLoad ? loaded : stored).push_back(origins[op.operands[0]]);
  });
  return std::ranges::find_first_of(loaded, stored) != loaded.end();
}

bool has_irregular_access(const Function& function) {
  bool found = false;
  walk(function.body, [&](const Op& op) {
    if (!is_dma(op) || function.type(Dma::tile_of(op)).space != Space::UB) return;
    found |=
        op.opcode == Opcode::DmaLoad ? op.attrs.strided_rows : !Dma::of(function, op).terms.empty();
  });
  return found;
}

}  // namespace

bool vendor_can_split(const Function& function, const Toolchain& toolchain) {
  if (toolchain.splits_cautiously)
    return !stores_what_it_loads(function) && !has_irregular_access(function);
  using enum Opcode;
  constexpr std::array kObstacles{Scan, Sort, ArgReduce, Gather, Slice, Insert, DmaAtomic};
  bool can = true;
  walk(function.body, [&](const Op& op) {
    can &= std::ranges::count(kObstacles, op.opcode) == 0 &&
           (!is_dma(op) || Dma::of(function, op).terms.empty());
    if (op.opcode == DmaLoad && function.type(op.result()).space == Space::UB)
      can &= !op.attrs.strided_rows;
  });
  return can && !reduces_product_to_one(function);
}

Function split_subtiles(const Function& function, int vector_cores, const Toolchain& toolchain,
                        bool as_vendor) {
  if (vector_cores == 1 || (toolchain.splits_cautiously && !vendor_can_split(function, toolchain)))
    return Rewriter(function).run();
  const bool may_race =
      as_vendor && vendor_can_split(function, toolchain) && !reduces_product_to_one(function);
  // The loads that every core needs whole are known only after dead-code elimination.
  Function split = eliminate_dead_code(SubtileSplitter(function, vector_cores, may_race).run());
  return !may_race && overwrites_shared_load(split) ? Rewriter(function).run() : std::move(split);
}

}  // namespace piton::passes
