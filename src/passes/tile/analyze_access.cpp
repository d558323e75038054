#include "passes/tile/analyze_access.h"

#include <algorithm>
#include <set>

#include "ir/tile/rewriter.h"
#include "passes/tile/affine.h"

namespace piton::passes {
namespace {

using namespace tile;

class AccessAnalyzer : public Rewriter {
 public:
  // `non_affine` holds the results of loops and branches that are known to have no one affine form.
  AccessAnalyzer(const Function& function, std::set<Value>& non_affine, bool as_vendor)
      : Rewriter(function),
        forms_(
            function, b, [this](Value old) { return get(old); }, as_vendor),
        non_affine_(non_affine),
        as_vendor_(as_vendor) {}

 private:
  void rewrite(const Op& op) override {
    if (!op.regions.empty()) return rewrite_control(op);
    if (op.opcode == Opcode::Load) return map(op.result(), lower_load(op));
    if (op.opcode == Opcode::Store || op.opcode == Opcode::Atomic) return lower_write(op);
    copy(op);
    forms_.derive(op);
  }

  // Makes a loop or a branch carry the affine offset of each integer tile, beside the tile. This is
  // optimistic: it assumes that the strides and terms are the same on every path. Where they are
  // not, the result joins `non_affine_`, and the whole pass runs again.
  void rewrite_control(const Op& op) {
    std::vector<size_t> slots;
    for (size_t i = 0; i < op.results.size(); ++i) {
      if (can_index(source.type(op.results[i])) && !non_affine_.contains(op.results[i]))
        slots.push_back(i);
    }
    std::vector<Affine> expected;
    const auto with_offsets = [&](const Values& old) {
      Values values = get_all(old);
      for (size_t i = 0; i < slots.size(); ++i) {
        const Affine form = forms_.affine(old[slots[i]], source.type(old[slots[i]]).rank());
        if (expected.size() == i) expected.push_back(form);
        if (!form.differs_only_in_offset(expected[i])) non_affine_.insert(op.results[slots[i]]);
        values.push_back(form.offset);
      }
      return values;
    };
    const auto adopt = [&](const Values& old, const Values& values) {
      map_all(old, values);
      for (size_t i = 0; i < slots.size() && !old.empty(); ++i) {
        if (non_affine_.contains(op.results[slots[i]])) continue;
        forms_.assume(old[slots[i]],
                      {values[old.size() + i], expected[i].strides, expected[i].terms});
      }
    };
    const Values inits = op.is_loop() ? with_offsets(op.inits()) : Values{};
    adopt(op.results, rebuild(op, inits, [&](const Block& old, const Values& carried) {
            adopt(op.carried(), carried);
            rewrite_ops(old);
            return with_offsets(old.yields);
          }));
  }

  Dma describe(const Op& op, const Shape& shape) {
    Affine address = forms_.affine(op.operands[0], shape.size());
    Box box = forms_.box(op.operands[1], shape.size());
    if (as_vendor_ && box.is_discrete && op.opcode == Opcode::Atomic)
      box = {Values(shape.size()), Values(shape.size()), {}, true};
    Dma dma{address.offset, {}, box.is_discrete ? get(op.operands[1]) : Value{}, {}, {},
            address.terms};
    // A false scalar condition makes one axis empty. A gather needs that to be an axis it loops
    // over.
    size_t switched = 0;
    if (!address.terms.empty()) {
      const Shape& varies = b.type(address.terms[0].tile).shape;
      while (switched + 1 < varies.size() && varies[switched] == 1) ++switched;
    }
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      Value end = box.end[axis] ? box.end[axis] : b.i64(shape[axis]);
      if (axis == switched && box.enabled)
        end = b.math(MathOp::Select, {box.enabled, end, b.i64(0)});
      dma.axes.push_back(
          {address.strides[axis], box.begin[axis] ? box.begin[axis] : b.i64(0), end});
    }
    return dma;
  }

  // Moves the axis that is contiguous in GM to the end, and returns the new order of the axes. A
  // transposed tile is thus transferred in memory order, and permuted on chip.
  Shape to_memory_order(Dma& dma, const Type& type) {
    Shape order(type.rank());
    std::iota(order.begin(), order.end(), 0);
    const Value element = b.i64(byte_size(type.dtype));
    const auto dense = std::ranges::find(dma.axes, element, &Dma::Axis::stride);
    if (!dma.is_regular() || dense == dma.axes.end() || dma.axes.back().stride == element)
      return order;
    const auto moved = order.begin() + (dense - dma.axes.begin());
    std::rotate(moved, moved + 1, order.end());
    dma.axes = permuted(dma.axes, order);
    return order;
  }

  // Lowers a load whose lanes all have the same address to one scalar load.
  Value load_scalar(const Op& op, Value address, Value enabled) {
    const Type& type = source.type(op.result());
    const auto load = [&](Value mask = {}) {
      return b.emit(Opcode::DmaLoad, Dma{address, {}, mask, {}, {}, {}}.pack(), {type.dtype},
                    {.is_volatile = op.attrs.is_volatile});
    };
    if (!enabled) return b.broadcast(load(), type.shape);
    const Value other = get(op.operands[2]);
    // The real compiler loads a scalar whatever its mask is, and then selects.
    if (as_vendor_ && type.is_scalar() && !op.attrs.exact_mask)
      return b.math(MathOp::Select,
                    {enabled, load(enabled), other ? other : b.constant(type.dtype, 0)});
    const Value loaded = b.branch(
        enabled, [&](bool taken) { return Values{taken ? load() : b.constant(type.dtype, 0)}; })[0];
    const bool chosen = !other || b.function().constant(other) == 0;
    return b.broadcast(chosen ? loaded : b.math(MathOp::Select, {enabled, loaded, other}),
                       type.shape);
  }

  Value lower_load(const Op& op) {
    const Type& type = source.type(op.result());
    const Affine address = forms_.affine(op.operands[0], type.rank());
    const Value mask = get(op.operands[1]);
    const Value uniform_mask = mask ? b.function().unbroadcast(mask) : mask;
    if (address.terms.empty() && forms_.has_no_strides(address) &&
        (!mask || b.type(uniform_mask).is_scalar())) {
      return load_scalar(op, address.offset, uniform_mask);
    }
    Dma dma = describe(op, type.shape);
    const Value other = op.operands[2] ? b.function().unbroadcast(get(op.operands[2])) : Value{};
    const bool selects = other && mask && (dma.mask || !b.type(other).is_scalar());
    if (!selects) dma.value = other;

    const Value step = dma.axes.back().stride;
    const bool has_strided_rows =
        type.rank() > 1 && !forms_.is_zero(step) && step != b.i64(byte_size(type.dtype));
    const Shape order = to_memory_order(dma, type);
    Shape inverse(order.size());
    for (int64_t axis = 0; axis < std::ssize(order); ++axis) inverse[order[axis]] = axis;
    const bool gathers = !dma.terms.empty();
    Attrs attrs{.is_volatile = op.attrs.is_volatile, .strided_rows = has_strided_rows};
    attrs.exact_mask =
        op.attrs.exact_mask || (gathers && dma.mask && forms_.is_box_when_split(op.operands[1]));
    attrs.whole_rows =
        gathers && mask && !attrs.exact_mask && forms_.is_gathered_by_rows(op.operands[0]);
    const Value loaded =
        b.emit(Opcode::DmaLoad, dma.pack(), {type.dtype, permuted(type.shape, order)}, attrs);
    const Value tile = b.transpose(loaded, inverse);
    return selects ? b.math(MathOp::Select, {mask, tile, other}) : tile;
  }

  // Returns whether a mask is one scalar for all lanes, and not a constant.
  bool is_condition(Value mask) const {
    return mask && !source.constant(mask) && source.type(source.unbroadcast(mask)).is_scalar();
  }

  // Lowers a store or an atomic. Only DMA writes to GM, so a scalar becomes a tile of one element.
  void lower_write(const Op& op) {
    const Type& written = source.type(op.operands[2]);
    const Type type{written.dtype, written.is_scalar() ? Shape{1} : written.shape};
    Dma dma = describe(op, type.shape);
    dma.value = b.broadcast(get(op.operands[2]), type.shape);
    const auto moves = [&](const Dma::Axis& axis) { return !forms_.is_zero(axis.stride); };
    if (op.opcode == Opcode::Atomic) {
      if (op.operands[3]) dma.expected = b.broadcast(get(op.operands[3]), type.shape);
      if (dma.mask)
        dma.value = b.math(MathOp::Select, {dma.mask, dma.value, b.constant(type.dtype, 0)});
      // The real compiler ignores a scalar mask here. It stays on the DMA, for the checker to see.
      if (as_vendor_ && is_condition(op.operands[1]) && dma.terms.empty() &&
          (element_count(type.shape) == 1 || std::ranges::any_of(dma.axes, moves))) {
        dma.mask = b.broadcast(get(op.operands[1]), type.shape);
        dma.axes[0].end = b.i64(type.shape[0]);
      }
      return map(op.result(),
                 b.reshape(b.emit(Opcode::DmaAtomic, dma.pack(), type, op.attrs), written.shape));
    }
    // A discrete mask needs the old values merged in. The exception is a store through one address
    // for all lanes, which the real compiler does lane by lane.
    if (dma.mask && dma.terms.empty() && (!as_vendor_ || std::ranges::any_of(dma.axes, moves))) {
      const Value present =
          b.emit(Opcode::DmaLoad, Dma{dma.base, {}, dma.mask, {}, dma.axes, {}}.pack(), type,
                 {.only_to_merge = true});
      dma.value = b.math(MathOp::Select, {dma.mask, dma.value, present});
    }
    dma.value = b.transpose(dma.value, to_memory_order(dma, type));
    b.emit({Opcode::DmaStore, dma.pack(), {.gm_dtype = type.dtype}}, {});
  }

  AffineForms forms_;
  std::set<Value>& non_affine_;
  bool as_vendor_;
};

}  // namespace

Function analyze_access(const Function& function, bool as_vendor) {
  std::set<Value> non_affine;
  while (true) {
    const size_t known = non_affine.size();
    Function lowered = AccessAnalyzer(function, non_affine, as_vendor).run();
    if (non_affine.size() == known) return lowered;
  }
}

}  // namespace piton::passes
