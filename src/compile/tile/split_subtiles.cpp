#include "compile/tile/split_subtiles.h"

#include <algorithm>
#include <map>

#include "compile/tile/cuts.h"
#include "compile/tile/sides.h"
#include "ir/dma.h"
#include "ir/origins.h"
#include "ir/rewriter.h"

namespace piton::compile {
namespace {

using namespace ir;

constexpr int64_t kVectorCores = 2;

// Every op is also kept whole, for whatever needs it so; the unneeded ones are left for dead.
class SubtileSplitter : public Rewriter {
 public:
  explicit SubtileSplitter(const Function& function)
      : Rewriter(function), cuts_(function, kVectorCores) {
    if (!sides_of(function, function.body).both() || !choose_axes()) roots_.clear();
  }

 private:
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
    return possible && !cores_would_race();
  }

  // Nothing orders the two cores, so each may read back only the half that it writes itself.
  bool cores_would_race() const {
    const ValueMap<int> origins = pointer_origins(source);
    bool races = false;
    walk(source.body, [&](const Op& load) {
      if (load.opcode != Opcode::DmaLoad || source.type(load.result()).space != Space::UB) return;
      const Dma read = Dma::of(source, load);
      for (const auto& [root, axis] : roots_) {
        if (!is_dma(*root) || !may_alias(origins[read.base], origins[root->operands[0]])) continue;
        const Dma written = Dma::of(source, *root);
        races |= cuts_.axes(load.result()) != std::vector{axis} || read.base != written.base ||
                 read.terms != written.terms ||
                 source.type(load.result()) != source.type(written.value) ||
                 !std::ranges::equal(read.axes, written.axes, {}, &Dma::Axis::stride,
                                     &Dma::Axis::stride);
      }
    });
    return races;
  }

  Value sub_core() { return b.emit(Opcode::SubCore, {}, {DType::I32}); }

  void rewrite_root(const Op& op, int axis) {
    if (axis != Cuts::kWhole) {
      const Value handed = cuts_.emit_sent(b, op, {axis, kVectorCores, sub_core()}, half_);
      if (handed) map(op.result(), handed);
      return;
    }
    b.branch(b.math(MathOp::Eq, {sub_core(), b.i32(0)}), [&](bool is_first) {
      if (is_first) copy(op);
      return Values{};
    });
  }

  void rewrite_control(const Op& op) {
    const auto with_halves = [&](const Values& old) {
      Values values = get_all(old);
      for (size_t i = 0; i < old.size(); ++i) {
        for (const int axis : cuts_.axes(op.results[i])) values.push_back(half_(old[i], axis));
      }
      return values;
    };
    const auto adopt = [&](const Values& old, const Values& values) {
      map_all(old, values);
      size_t next = old.size();
      for (size_t i = 0; i < old.size(); ++i) {
        for (const int axis : cuts_.axes(op.results[i])) halves_[{old[i], axis}] = values[next++];
      }
    };
    adopt(op.results,
          rebuild(op, with_halves(op.inits()), [&](const Block& old, const Values& carried) {
            adopt(op.carried(), carried);
            rewrite_ops(old);
            return with_halves(old.yields);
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
        halves_[{result, axis}] = cuts_.emit(b, op, {axis, kVectorCores, sub_core()}, half_);
      }
    }
  }

  Cuts cuts_;
  std::map<const Op*, int> roots_;
  std::map<std::pair<Value, int>, Value> halves_;
  Cuts::PieceOf half_ = [this](Value old, int axis) {
    return axis == Cuts::kWhole ? get(old) : halves_.at({old, axis});
  };
};

}  // namespace

Function split_subtiles(const Function& function) { return SubtileSplitter(function).run(); }

}  // namespace piton::compile
