#include "passes/tile/analyze_access.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>

#include "ir/tile/origins.h"
#include "ir/tile/rewriter.h"
#include "passes/tile/affine.h"

namespace piton::passes {
namespace {

using namespace tile;

class AccessAnalyzer : public Rewriter {
 public:
  // `non_affine` holds the results of loops and branches that are known to have no one affine form.
  AccessAnalyzer(const Function& function, std::set<Value>& non_affine, const Toolchain& toolchain,
                 bool as_vendor)
      : Rewriter(function),
        forms_(
            function, b, [this](Value old) { return get(old); }, toolchain, as_vendor),
        non_affine_(non_affine),
        toolchain_(toolchain),
        as_vendor_(as_vendor),
        drops_masks_(as_vendor && !toolchain.keeps_masks),
        has_dot_(contains_op(function, Opcode::Dot)),
        uses_(count_uses(function)),
        origins_(pointer_origins(function)) {}

 private:
  void rewrite(const Op& op) override {
    if (toolchain_.canonicalizes && runs_once(op)) return inline_body(op);
    if (!op.regions.empty()) return rewrite_control(op);
    if (op.opcode == Opcode::Load) return map(op.result(), lower_load(op));
    if (op.opcode == Opcode::Store || op.opcode == Opcode::Atomic) return lower_write(op);
    if (const Value same = toolchain_.canonicalizes ? unchanged_operand(op) : Value{})
      return map(op.result(), get(same));
    if (op.is(MathOp::Select) && toolchain_.selects_copy_boxes) {
      const Value inserted = select_as_insert(op.operands[0], get(op.operands[1]),
                                              get(op.operands[2]), source.type(op.result()));
      if (inserted) return map(op.result(), inserted);
    }
    copy(op);
    forms_.derive(op);
  }

  // Returns x, if the op is x + 0 or x * 1 on floats.
  Value unchanged_operand(const Op& op) const {
    if (!op.is(MathOp::Add) && !op.is(MathOp::Mul)) return {};
    const Type& type = source.type(op.result());
    if (!is_float(type.dtype)) return {};
    const int64_t neutral = op.is(MathOp::Add) ? 0 : encode_float(1.0F, type.dtype);
    for (size_t side = 0; side < 2; ++side) {
      if (source.constant(op.operands[side]) == neutral &&
          source.type(op.operands[1 - side]) == type)
        return op.operands[1 - side];
    }
    return {};
  }

  bool runs_once(const Op& op) const {
    if (op.opcode != Opcode::For) return false;
    const auto start = b.function().constant(mapped[op.operands[0]]);
    const auto stop = b.function().constant(mapped[op.operands[1]]);
    const auto step = b.function().constant(mapped[op.operands[2]]);
    int64_t distance = 0;
    return start && stop && step && !__builtin_sub_overflow(*stop, *start, &distance) &&
           distance > 0 && distance <= *step;
  }

  void inline_body(const Op& loop) {
    const auto forward = [&](const Values& from, const Values& to) {
      for (size_t i = 0; i < from.size(); ++i) {
        map(to[i], get(from[i]));
        const Type& type = source.type(from[i]);
        if (can_index(type)) forms_.assume(to[i], forms_.affine(from[i], type.rank()));
      }
    };
    const Block& body = loop.regions[0];
    map(body.args[0], get(loop.operands[0]));
    forward(loop.inits(), loop.carried());
    rewrite_ops(body);
    forward(body.yields, loop.results);
  }

  // Lowers a select whose mask is a box, as the real front end does. Returns nothing for any other
  // mask.
  Value select_as_insert(Value old_mask, Value chosen, Value other, const Type& type) {
    const Shape& mask = source.type(old_mask).shape;
    if (mask.empty() || type.dtype == DType::Bool || element_count(type.shape) == 1) return {};
    const Box box = forms_.box(old_mask, type.rank());
    if (box.is_discrete || box.enabled || forms_.hides_a_range(old_mask)) return {};
    Values operands{b.broadcast(other, type.shape), b.broadcast(chosen, type.shape)};
    Values ends;
    for (size_t axis = 0; axis < type.rank(); ++axis) {
      if (mask[axis] != type.shape[axis] && (box.begin[axis] || box.end[axis])) return {};
      const Value extent = b.i64(type.shape[axis]);
      const Value begin =
          box.begin[axis] ? clamped(b, box.begin[axis], b.i64(0), extent) : b.i64(0);
      operands.push_back(begin);
      ends.push_back(box.end[axis] ? clamped(b, box.end[axis], begin, extent) : extent);
    }
    operands.insert(operands.end(), ends.begin(), ends.end());
    const Value inserted = b.emit(Opcode::Insert, operands, type, {.steps = Shape(type.rank(), 1)});
    inside_box_[{inserted, old_mask}] = chosen;
    return inserted;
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
        // Such a release carries irregular addresses whole, and so loads them one by one.
        const bool is_carried_whole =
            toolchain_.carries_whole_addresses && op.is_loop() && !form.terms.empty();
        if (is_carried_whole || !form.differs_only_in_offset(expected[i]))
          non_affine_.insert(op.results[slots[i]]);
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
    if (drops_masks_ && box.is_discrete && op.opcode == Opcode::Atomic)
      box = {Values(shape.size()), Values(shape.size()), {}, true};
    if (toolchain_.masks_by_select && op.opcode != Opcode::Atomic && op.operands[1] &&
        op.attrs.block_order.empty() && forms_.hides_a_range(op.operands[1]))
      box.is_discrete = true;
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

  static Shape given_order(const Type& type) {
    Shape order(type.rank());
    std::iota(order.begin(), order.end(), 0);
    return order;
  }

  static Shape inverse_of(const Shape& order) {
    Shape inverse(order.size());
    for (int64_t axis = 0; axis < std::ssize(order); ++axis) inverse[order[axis]] = axis;
    return inverse;
  }

  // Returns the axes, with the one that is contiguous in GM moved to the end.
  Shape contiguous_last(const Dma& dma, const Type& type) {
    Shape order = given_order(type);
    const Value element = b.i64(byte_size(type.dtype));
    const auto dense = std::ranges::find(dma.axes, element, &Dma::Axis::stride);
    if (dma.mask || dense == dma.axes.end() || dma.axes.back().stride == element) return order;
    const auto moved = order.begin() + (dense - dma.axes.begin());
    std::rotate(moved, moved + 1, order.end());
    return order;
  }

  // Returns the axes by falling stride, if more of the tile is contiguous that way. A stride that
  // is known only at run time counts as the largest, and an axis of one element decides nothing.
  Shape by_falling_stride(const Dma& dma, const Type& type) const {
    const auto stride = [&](int64_t axis) {
      constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
      if (type.shape[axis] == 1) return kLargest;
      return b.function().constant(dma.axes[axis].stride).value_or(kLargest);
    };
    const auto contiguous_bytes = [&](const Shape& order) {
      int64_t bytes = byte_size(type.dtype);
      for (size_t i = order.size(); i-- > 0;) {
        if (type.shape[order[i]] > 1 && stride(order[i]) != bytes) break;
        bytes *= type.shape[order[i]];
      }
      return bytes;
    };
    const Shape given = given_order(type);
    Shape sorted = given;
    std::ranges::stable_sort(sorted, std::greater<>(), stride);
    return contiguous_bytes(sorted) > contiguous_bytes(given) ? sorted : given;
  }

  // Puts a transfer's axes in the order of memory, and returns that order. A transposed tile is
  // thus transferred in long bursts, and permuted on chip.
  Shape to_memory_order(const Op& op, Dma& dma, const Type& type) {
    Shape order = op.attrs.block_order;
    if (!dma.terms.empty()) return given_order(type);
    if (!toolchain_.spreads_strided_lanes) {
      order = op.opcode == Opcode::Atomic ? given_order(type) : contiguous_last(dma, type);
    } else if (order.size() != type.rank()) {
      order = by_falling_stride(dma, type);
    }
    if (std::ranges::is_sorted(order)) return order;
    dma.axes = permuted(dma.axes, order);
    for (Value* tile : {&dma.value, &dma.mask, &dma.expected}) {
      if (*tile && !b.type(*tile).is_scalar())
        *tile = b.transpose(b.broadcast(*tile, type.shape), order);
    }
    return order;
  }

  // Returns whether the lanes of a load's rows are apart in GM.
  bool has_strided_rows(const Dma& dma, const Type& type) {
    const Value step = dma.axes.back().stride;
    return type.rank() > 1 && !forms_.is_zero(step) && step != b.i64(byte_size(type.dtype));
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
    if (drops_masks_ && type.is_scalar() && !op.attrs.exact_mask)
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
    const bool gathers = !dma.terms.empty();
    const bool selects =
        other && mask &&
        (dma.mask || !b.type(other).is_scalar() || (gathers && toolchain_.masks_by_select));
    if (!selects) dma.value = other;

    Attrs attrs{.is_volatile = op.attrs.is_volatile, .strided_rows = has_strided_rows(dma, type)};
    const Shape order = to_memory_order(op, dma, type);
    if (toolchain_.spreads_strided_lanes) attrs.strided_rows = has_strided_rows(dma, type);
    const bool may_split = dma.mask && (gathers || toolchain_.keeps_masks);
    attrs.exact_mask =
        op.attrs.exact_mask || (may_split && forms_.is_box_when_split(op.operands[1]));
    attrs.whole_rows = !toolchain_.keeps_masks && gathers && mask && !attrs.exact_mask &&
                       forms_.is_gathered_by_rows(op.operands[0]);
    const Value loaded =
        b.emit(Opcode::DmaLoad, dma.pack(), {type.dtype, permuted(type.shape, order)}, attrs);
    const Value tile = b.transpose(loaded, inverse_of(order));
    if (!selects) return tile;
    const Value inserted = toolchain_.selects_copy_boxes
                               ? select_as_insert(op.operands[1], tile, other, type)
                               : Value{};
    return inserted ? inserted : b.math(MathOp::Select, {mask, tile, other});
  }

  // Returns whether a mask is one scalar for all lanes, and not a constant.
  bool is_condition(Value mask) const {
    return mask && !source.constant(mask) && source.type(source.unbroadcast(mask)).is_scalar();
  }

  // Emits a loop over the lanes of a scatter from an axis on, which tests each lane's mask.
  void scatter_by_lanes(const Op& op, const Dma& dma, Values lane) {
    const Shape& shape = b.type(dma.value).shape;
    if (const size_t axis = lane.size(); axis < shape.size()) {
      b.counted_loop(b.i32(0), b.i32(shape[axis]), b.i32(1), {}, [&](Value counter, const Values&) {
        lane.push_back(counter);
        scatter_by_lanes(op, dma, lane);
        return Values{};
      });
      return;
    }
    const auto element = [&](Value tile) {
      tile = b.function().unbroadcast(tile);
      if (b.type(tile).is_scalar()) return tile;
      Values at = lane;
      for (size_t axis = 0; axis < at.size(); ++axis) {
        if (b.type(tile).shape[axis] == 1) at[axis] = b.i32(0);
      }
      return b.extract(tile, at);
    };
    const DType dtype = b.type(dma.value).dtype;
    const Value value = b.broadcast(element(dma.value), {1});
    Dma one{dma.base, value, {}, {}, {{b.i64(byte_size(dtype)), b.i64(0), b.i64(1)}}};
    const auto advance = [&](Value index, Value scale) {
      one.base = b.math(MathOp::Offset, {one.base, b.mul(b.cast(index, DType::I64), scale)});
    };
    for (size_t axis = 0; axis < lane.size(); ++axis) advance(lane[axis], dma.axes[axis].stride);
    for (const Term& term : dma.terms) advance(element(term.tile), term.scale);
    b.branch(element(dma.mask), [&](bool is_on) {
      if (is_on && op.opcode == Opcode::Atomic)
        b.emit(Opcode::DmaAtomic, one.pack(), {dtype, {1}}, op.attrs);
      if (is_on && op.opcode == Opcode::Store)
        b.emit({Opcode::DmaStore, one.pack(), {.gm_dtype = dtype}}, {});
      return Values{};
    });
  }

  // Lowers a store or an atomic. Only DMA writes to GM, so a scalar becomes a tile of one element.
  void lower_write(const Op& op) {
    const Type& written = source.type(op.operands[2]);
    const Type type{written.dtype, written.is_scalar() ? Shape{1} : written.shape};
    Dma dma = describe(op, type.shape);
    const auto inside = inside_box_.find({get(op.operands[2]), op.operands[1]});
    dma.value =
        b.broadcast(inside == inside_box_.end() ? get(op.operands[2]) : inside->second, type.shape);
    // The time of such a scatter depends on how many lanes are on, so its loop is spelled out.
    const bool returns = op.opcode == Opcode::Atomic && (op.operands[3] || uses_[op.result()] > 0);
    const bool sends_all_lanes =
        as_vendor_ && toolchain_.keeps_masks && op.opcode == Opcode::Atomic;
    if (toolchain_.follows_library && dma.mask && !dma.terms.empty() && !returns &&
        origins_[op.operands[0]] && !has_dot_ && !sends_all_lanes)
      return scatter_by_lanes(op, dma, {});
    const auto moves = [&](const Dma::Axis& axis) { return !forms_.is_zero(axis.stride); };
    if (op.opcode == Opcode::Atomic) {
      if (op.operands[3]) dma.expected = b.broadcast(get(op.operands[3]), type.shape);
      if (dma.mask)
        dma.value = b.math(MathOp::Select, {dma.mask, dma.value, b.constant(type.dtype, 0)});
      // The real compiler ignores a scalar mask here. It stays on the DMA, for the checker to see.
      if (drops_masks_ && is_condition(op.operands[1]) && dma.terms.empty() &&
          (element_count(type.shape) == 1 || std::ranges::any_of(dma.axes, moves))) {
        dma.mask = b.broadcast(get(op.operands[1]), type.shape);
        dma.axes[0].end = b.i64(type.shape[0]);
      }
      const Shape order = to_memory_order(op, dma, type);
      // Scalar tests the mask of each lane that it scatters, unless it sends them all.
      Attrs attrs = op.attrs;
      attrs.exact_mask = dma.mask && !dma.terms.empty() && !sends_all_lanes;
      const Value old =
          b.emit(Opcode::DmaAtomic, dma.pack(), {type.dtype, permuted(type.shape, order)}, attrs);
      return map(op.result(), b.reshape(b.transpose(old, inverse_of(order)), written.shape));
    }
    const Type moved{type.dtype, permuted(type.shape, to_memory_order(op, dma, type))};
    // A discrete mask needs the old values merged in. The exception is a store through one address
    // for all lanes, which the real compiler does lane by lane.
    if (dma.mask && dma.terms.empty() && (!as_vendor_ || std::ranges::any_of(dma.axes, moves))) {
      const Value present =
          b.emit(Opcode::DmaLoad, Dma{dma.base, {}, dma.mask, {}, dma.axes, {}}.pack(), moved,
                 {.only_to_merge = true});
      dma.value = b.math(MathOp::Select, {dma.mask, dma.value, present});
    }
    b.emit({Opcode::DmaStore, dma.pack(), {.gm_dtype = type.dtype}}, {});
  }

  AffineForms forms_;
  std::set<Value>& non_affine_;
  const Toolchain& toolchain_;
  bool as_vendor_;
  bool drops_masks_;  // whether to leave out the masks that the real compiler leaves out
  bool has_dot_;
  ValueMap<int> uses_;
  ValueMap<ParamId> origins_;
  // The tile that an inserted box came from, by the result and the old mask. A store with the same
  // mask needs only that.
  std::map<std::pair<Value, Value>, Value> inside_box_;
};

}  // namespace

Function analyze_access(const Function& function, const Toolchain& toolchain, bool as_vendor) {
  std::set<Value> non_affine;
  while (true) {
    const size_t known = non_affine.size();
    Function lowered = AccessAnalyzer(function, non_affine, toolchain, as_vendor).run();
    if (non_affine.size() == known) return lowered;
  }
}

}  // namespace piton::passes
