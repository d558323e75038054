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
  bool is_root(const Op& op) const {
    if (op.opcode == Opcode::Move) {
      return source.type(op.operands[0]).space == Space::UB;
    }
    return is_dma(op) && op.opcode != Opcode::DmaLoad &&
           source.type(Dma::tile_of(op)).space == Space::UB;
  }

  bool choose_axes() {
    const ValueMap<int> uses = count_uses(source);
    bool possible = true;
    walk(source.body, [&](const Op& op) {
      const bool must_run_once =
          op.opcode == Opcode::Print || (op.opcode == Opcode::DmaAtomic && uses[op.result()] > 0);
      if (must_run_once || op.opcode == Opcode::SubCore) possible = false;
      if (!possible || !is_root(op)) return;
      const Shape& shape =
          source.type(op.opcode == Opcode::Move ? op.result() : Dma::tile_of(op)).shape;
      int axis = 0;
      while (axis < std::ssize(shape) && !cuts_.demand_operands(op, shape, axis)) ++axis;
      // A lone element is stored by core 0.
      possible = axis < std::ssize(shape) || (is_dma(op) && element_count(shape) == 1);
      roots_[&op] = axis < std::ssize(shape) ? axis : Cuts::kWhole;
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

  Value half(Value old, int axis) {
    return axis == Cuts::kWhole ? get(old) : halves_.at({old, axis});
  }

  Values halved_operands(const Op& op, const Shape& shape, int axis) {
    Values operands;
    for (size_t i = 0; i < op.operands.size(); ++i) {
      operands.push_back(
          half(op.operands[i], cuts_.operand_axis(op, i, shape, axis).value_or(Cuts::kWhole)));
    }
    return operands;
  }

  void rewrite_root(const Op& op, int axis) {
    if (axis == Cuts::kWhole) {
      b.branch(b.math(MathOp::Eq, {sub_core(), b.i32(0)}), [&](bool is_first) {
        if (is_first) copy(op);
        return Values{};
      });
      return;
    }
    const Type& type = source.type(op.opcode == Opcode::Move ? op.result() : Dma::tile_of(op));
    const Values operands = halved_operands(op, type.shape, axis);
    if (op.opcode != Opcode::Move) {
      emit_piece(b, op, operands, type, {axis, kVectorCores, sub_core()});
      return;
    }
    Values starts(type.rank(), b.i32(0));
    starts[axis] = b.mul(sub_core(), b.i32(type.shape[axis] / kVectorCores));
    map(op.result(), b.insert(b.emit(Opcode::Undef, {}, type), operands[0], starts));
  }

  void rewrite_control(const Op& op) {
    const auto with_halves = [&](const Values& old) {
      Values values = get_all(old);
      for (size_t i = 0; i < old.size(); ++i) {
        for (const int axis : cuts_.axes(op.results[i])) values.push_back(half(old[i], axis));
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
      const Type& type = source.type(result);
      for (const int axis : cuts_.axes(result)) {
        halves_[{result, axis}] = emit_piece(b, op, halved_operands(op, type.shape, axis), type,
                                             {axis, kVectorCores, sub_core()});
      }
    }
  }

  Cuts cuts_;
  std::map<const Op*, int> roots_;
  std::map<std::pair<Value, int>, Value> halves_;
};

}  // namespace

Function split_subtiles(const Function& function) { return SubtileSplitter(function).run(); }

}  // namespace piton::compile
