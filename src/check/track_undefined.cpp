#include "check/track_undefined.h"

#include <algorithm>
#include <utility>

#include "ir/tile/origins.h"
#include "ir/tile/rewriter.h"
#include "support/error.h"

namespace piton::check {
namespace {

using namespace tile;

// Emits code that recomputes one lane of a tile from scalars, following at most `budget` ops back.
// Extracting the lane would keep a whole tile of addresses live just for an error message.
Value lane_of(Builder& b, Value tile, Values position, int& budget) {
  const Shape& shape = b.type(tile).shape;
  if (shape.empty()) return tile;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) position[axis] = b.i32(0);
  }
  const Op* op = b.function().def(tile);
  if (op == nullptr || --budget < 0) return b.extract(tile, position);
  if (op->opcode == Opcode::Iota) return position[0];
  if (op->opcode == Opcode::Broadcast) return lane_of(b, op->operands[0], position, budget);
  if (op->opcode == Opcode::Reshape) {
    const Shape& from = b.type(op->operands[0]).shape;
    if (without_units(from) == without_units(shape))
      return lane_of(b, op->operands[0], across_units(position, shape, from, b.i32(0)), budget);
  }
  if (op->opcode != Opcode::Math) return b.extract(tile, position);
  Values lanes;
  for (const Value operand : op->operands) lanes.push_back(lane_of(b, operand, position, budget));
  return b.emit(Opcode::Math, lanes, {b.type(tile).dtype}, op->attrs);
}

// The tracker copies a function, and adds the shadows and the checks. A value that is defined in
// all its lanes has a null `Value` as its shadow, and costs nothing.
class Tracker : public Rewriter {
 public:
  Tracker(const Function& function, const std::set<ParamId>& unwritten)
      : Rewriter(function),
        unwritten_(unwritten),
        origins_(pointer_origins(function)),
        may_be_undefined_(function),
        shadows_(function) {
    find_possibly_undefined();
    int64_t count = 0;
    walk(source.body, [&](const Op& op) { count += sources_in(op); });
    dtype_ = count <= INT8_MAX ? DType::I8 : DType::I32;
  }

  std::vector<Site> sources;
  std::vector<Site> sinks;

 private:
  // Returns whether the op is a masked load for which the kernel gives no `other` value.
  static bool masks_lanes(const Op& op) {
    return op.opcode == Opcode::Load && op.operands[1] &&
           (!op.operands[2] || op.attrs.implicit_other);
  }

  ParamId origin_of(const Op& op) const { return origins_[op.operands[0]]; }

  bool may_read_unwritten(const Op& op) const {
    return op.opcode == Opcode::Load && unwritten_.contains(origin_of(op));
  }

  bool may_divide_by_zero(const Op& op) const {
    using enum MathOp;
    return (op.is(DivS) || op.is(DivU) || op.is(RemS) || op.is(RemU)) &&
           source.constant(op.operands[1]).value_or(0) == 0;
  }

  bool is_fresh_buffer(const Op& op) const {
    return op.opcode == Opcode::Undef && !source.type(op.result()).is_scalar();
  }

  // Returns how many sources of undefined values the op has. A load can have two.
  int sources_in(const Op& op) const {
    const std::array kinds{masks_lanes(op), may_read_unwritten(op), may_divide_by_zero(op),
                           is_fresh_buffer(op)};
    return static_cast<int>(std::ranges::count(kinds, true));
  }

  // Finds all values that may be undefined, by propagating from the sources to a fixed point.
  void find_possibly_undefined() {
    bool changed = true;
    const auto mark = [&](Value value, bool is_source, const Values& inputs) {
      const auto is_tainted = [&](Value input) { return input && may_be_undefined_[input]; };
      if (!may_be_undefined_[value] && (is_source || std::ranges::any_of(inputs, is_tainted))) {
        may_be_undefined_[value] = true;
        changed = true;
      }
    };
    const auto visit = [&](const Op& op) {
      for (size_t i = 0; i < op.results.size(); ++i) {
        mark(op.results[i], sources_in(op) > 0, op.regions.empty() ? op.operands : op.incoming(i));
        if (op.is_loop()) mark(op.carried()[i], false, {op.results[i]});
      }
    };
    while (changed) {
      changed = false;
      walk(source.body, visit);
    }
  }

  Value defined() { return b.constant(dtype_, 0); }
  Value shadow(Value old) const { return old ? shadows_[old] : old; }
  Value or_defined(Value maybe) { return maybe ? maybe : defined(); }
  Value whole_shadow(Value old) {
    return b.broadcast(or_defined(shadow(old)), source.type(old).shape);
  }
  // If the shadow has the form `select(condition, 0, ...)`, returns that condition. Most kernels
  // store under the mask that they loaded with, and spotting that lets the whole shadow fold away.
  Value defined_where(Value lanes) const {
    const Function& built = b.function();
    const Op* op = lanes ? built.def(built.unbroadcast(lanes)) : nullptr;
    const bool selects = op != nullptr && op->is(MathOp::Select);
    return selects && built.constant(op->operands[1]) == 0 ? op->operands[0] : Value{};
  }
  // Combines two shadows. A lane of the result is undefined if it is undefined in either.
  Value merge(Value first, Value second) {
    if (!first || !second) return first ? first : second;
    const Value lanes = b.math(MathOp::Max, {first, second});
    const Value where = defined_where(first);
    return where && where == defined_where(second) ? choose(where, {}, lanes) : lanes;
  }
  // Selects between two shadows, any of which may be null. A null condition is always true.
  Value choose(Value condition, Value taken, Value otherwise) {
    if (condition && defined_where(taken) == b.function().unbroadcast(condition)) taken = {};
    if (!condition || (!taken && !otherwise)) return taken;
    return b.math(MathOp::Select, {condition, or_defined(taken), or_defined(otherwise)});
  }
  // Reduces a shadow along one axis.
  Value merge_along(Value tile, size_t axis) {
    if (!tile) return tile;
    const Value stored = b.function().unbroadcast(tile);
    Type type = b.type(stored);
    if (type.is_scalar() || type.shape[axis] == 1) return stored;
    type.shape[axis] = 1;
    return b.emit(Opcode::Reduce, {stored}, type,
                  {.math = MathOp::Max, .axis = static_cast<int64_t>(axis)});
  }
  Value flat(Value tile) { return b.reshape(tile, {element_count(b.type(tile).shape)}); }
  Value merge_all(Value tile) {
    return b.reshape(merge_along(flat(b.function().unbroadcast(tile)), 0), {});
  }

  Site site_of(Site::Kind kind, const Op& op) const {
    if (kind == Site::Control) return {kind, op.loc, ParamId{}, 1};
    const Value moved = op.opcode == Opcode::Store ? op.operands[2] : op.result();
    return {kind, op.loc, origin_of(op), byte_size(source.type(moved).dtype)};
  }

  // Emits code that finds the address of an undefined lane, for the error message.
  Value address_of_undefined_lane(Value lanes, Value addresses) {
    const Shape& shape = b.type(addresses).shape;
    Value index = b.first_element(b.emit(Opcode::ArgReduce, {flat(b.broadcast(lanes, shape))},
                                         {DType::I32, {1}}, {.math = MathOp::Max, .axis = 0}));
    Values position(shape.size());
    for (size_t axis = shape.size(); axis-- > 0;) {
      position[axis] = b.math(MathOp::RemS, {index, b.i32(shape[axis])});
      index = b.math(MathOp::DivS, {index, b.i32(shape[axis])});
    }
    int budget = 64;
    return lane_of(b, addresses, position, budget);
  }

  // Emits a sink: a check that reports an error at run time if any lane of the shadow is not 0.
  void require_defined(Value lanes, Site::Kind kind, const Op& op) {
    if (!lanes) return;
    const Value number = merge_all(lanes);
    b.branch(b.math(MathOp::Ne, {number, defined()}), [&](bool taken) {
      if (!taken) return Values{};
      const Value address =
          kind == Site::Control ? b.i64(0) : address_of_undefined_lane(lanes, get(op.operands[0]));
      b.emit({Opcode::Watch, {flat(number), flat(address)}, {.site = std::ssize(sinks)}}, {});
      sinks.push_back(site_of(kind, op));
      return Values{};
    });
  }

  // Returns the shadow that a store is checked against. It leaves out the lanes that were loaded
  // from the same addresses and are written back unchanged, since that does not use their values.
  Value shadow_as_stored(const Op& store) {
    const auto own = [&](Value old) {
      const Op* load = source.def(old, Opcode::Load);
      const bool returns = load != nullptr && load->operands[0] == store.operands[0] &&
                           (!load->operands[1] || load->operands[1] == store.operands[1]);
      return returns ? Value{} : shadow(old);
    };
    const Value stored = store.operands[2];
    const Op* op = source.def(stored);
    if (op == nullptr || !shadow(stored)) return shadow(stored);
    const Values& in = op->operands;
    if (op->is(MathOp::Select))
      return merge(shadow(in[0]), choose(get(in[0]), own(in[1]), own(in[2])));
    if (op->opcode != Opcode::Insert || own(in[0])) return own(stored);
    Values operands = get_all(in);
    operands[0] = b.broadcast(defined(), source.type(stored).shape);
    operands[1] = whole_shadow(in[1]);
    return merge(emit_like(*op, operands, b.type(operands[0])), merge_operands(*op, 2));
  }

  void check_access(const Op& op) {
    const Value mask = get(op.operands[1]);
    require_defined(shadow(op.operands[1]), Site::Mask, op);
    require_defined(choose(mask, shadow(op.operands[0]), {}), Site::Address, op);
    if (op.opcode == Opcode::Load) return;
    const bool stores = op.opcode == Opcode::Store;
    const Value sent = stores ? shadow_as_stored(op) : merge_operands(op, 2);
    require_defined(choose(mask, sent, {}), stores ? Site::StoredValue : Site::AtomicValue, op);
  }

  // At run time a store marks all its lanes as written. This emits a `watch` that takes the mark
  // off the lanes in which it only wrote back unwritten memory.
  void unmark_written_back(const Op& store) {
    const Value lanes = choose(get(store.operands[1]), shadow(store.operands[2]), {});
    if (!lanes || !unwritten_.contains(origin_of(store)) ||
        shadow_as_stored(store) == shadow(store.operands[2]))
      return;
    const Value addresses = get(store.operands[0]);
    const Values tiles{flat(b.broadcast(lanes, b.type(addresses).shape)), flat(addresses)};
    b.emit({Opcode::Watch, tiles, {.site = std::ssize(sinks)}}, {});
    sinks.push_back(site_of(Site::WrittenBack, store));
  }

  Value shadow_of_load(const Op& op) {
    const Value mask = get(op.operands[1]);
    const Shape& shape = source.type(op.result()).shape;
    Value loaded;
    if (may_read_unwritten(op)) {
      sources.push_back(site_of(Site::UnwrittenMemory, op));
      // The loaded tile is an operand only to make the `watch` run after the load, on its core.
      const Values operands{flat(get(op.operands[0])), mask ? flat(b.broadcast(mask, shape)) : mask,
                            flat(get(op.result()))};
      loaded = b.reshape(b.emit(Opcode::Watch, operands, {dtype_, {element_count(shape)}},
                                {.site = std::ssize(sources)}),
                         shape);
    }
    if (!masks_lanes(op)) return choose(mask, loaded, shadow(op.operands[2]));
    sources.push_back(site_of(Site::MaskedLanes, op));
    return choose(mask, loaded, b.constant(dtype_, std::ssize(sources)));
  }

  Value merge_operands(const Op& op, size_t first = 0) {
    Value lanes;
    for (size_t i = first; i < op.operands.size(); ++i)
      lanes = merge(lanes, shadow(op.operands[i]));
    return lanes;
  }

  // `tl.flip` swaps the two lanes of each pair with `x ^ xor_sum(x)`, in which a lane cancels
  // itself. If the op is that pattern, this returns the swapped shadow, and otherwise null.
  Value shadow_of_swap(const Op& op) {
    const Op* sum = op.is(MathOp::Xor) ? source.def(op.operands[1], Opcode::Reduce) : nullptr;
    const Shape& shape = source.type(op.result()).shape;
    if (sum == nullptr || sum->math() != MathOp::Xor || sum->operands[0] != op.operands[0] ||
        shape[sum->attrs.axis] != 2)
      return {};
    Values starts(shape.size(), b.i32(0));
    Shape steps(shape.size(), 1);
    starts[sum->attrs.axis] = b.i32(1);
    steps[sum->attrs.axis] = -1;
    return b.slice(whole_shadow(op.operands[0]), starts, shape, steps);
  }

  Value shadow_of_math(const Op& op) {
    const Values& in = op.operands;
    if (const Value swapped = shadow_of_swap(op)) return swapped;
    if (op.is(MathOp::Select))
      return merge(shadow(in[0]), choose(get(in[0]), shadow(in[1]), shadow(in[2])));
    Value lanes = merge_operands(op);
    if (may_divide_by_zero(op)) {
      sources.push_back({Site::ZeroDivisor, op.loc, ParamId{}, 1});
      const Value is_zero =
          b.math(MathOp::Eq, {get(in[1]), b.constant(source.type(in[1]).dtype, 0)});
      // If the divisor is itself undefined, its source is reported instead of the division.
      const Value own = choose(is_zero, b.constant(dtype_, std::ssize(sources)), {});
      return lanes ? choose(b.math(MathOp::Eq, {lanes, defined()}), own, lanes) : own;
    }
    // A defined 0 fixes the result of an integer `and` or product whatever the other operand is,
    // and all ones do so for `or`. No float does, since the other operand may be NaN.
    const DType dtype = source.type(in[0]).dtype;
    if (is_float(dtype) || !(op.is(MathOp::And) || op.is(MathOp::Mul) || op.is(MathOp::Or)))
      return lanes;
    const Value deciding = b.constant(dtype, op.is(MathOp::Or) ? -1 : 0);
    for (const size_t side : {0, 1}) {
      if (!shadow(in[1 - side])) continue;
      Value decides = b.math(MathOp::Eq, {get(in[side]), deciding});
      if (const Value own = shadow(in[side]))
        decides = b.math(MathOp::And, {decides, b.math(MathOp::Eq, {own, defined()})});
      lanes = choose(decides, {}, lanes);
    }
    return lanes;
  }

  // Returns the shadow of an op that only moves lanes, by applying the same op to the shadows of
  // its first `tiles` operands. The remaining operands are indices, and affect the result too.
  Value rearranged(const Op& op, size_t tiles) {
    Values operands = get_all(op.operands);
    for (size_t i = 0; i < tiles; ++i) operands[i] = whole_shadow(op.operands[i]);
    const Value moved = emit_like(op, operands, {dtype_, source.type(op.result()).shape});
    return merge(moved, merge_operands(op, tiles));
  }

  Value shadow_of(const Op& op) {
    using enum Opcode;
    if (is_fresh_buffer(op)) {
      const Site::Kind kind = op.attrs.outside != 0 ? Site::OutsideShape : Site::FreshBuffer;
      sources.push_back({kind, op.loc, ParamId{}, 1});
      return b.constant(dtype_, std::ssize(sources));
    }
    const Value first = shadow(op.operands[0]);
    switch (op.opcode) {
      case Load: return shadow_of_load(op);
      case Atomic: return {};
      case Math: return shadow_of_math(op);
      case Bitcast: return first;
      case Broadcast:
      case Reshape:
      case Transpose:
      case Slice:
      case Extract:
      case Gather: return rearranged(op, 1);
      case Insert: return rearranged(op, 2);
      case Reduce:
      case ArgReduce:
      case Sort: return merge_along(first, op.attrs.axis);
      case Scan:
        return b.emit(Scan, {whole_shadow(op.operands[0])}, b.type(whole_shadow(op.operands[0])),
                      {.math = MathOp::Max, .axis = op.attrs.axis, .reverse = op.attrs.reverse});
      case Histogram:
        return merge_along(merge(choose(get(op.operands[1]), first, {}), shadow(op.operands[1])),
                           0);
      case Dot: {
        const size_t last = source.type(op.result()).rank() - 1;
        return merge(merge(merge_along(first, last), merge_along(shadow(op.operands[1]), last - 1)),
                     shadow(op.operands[2]));
      }
      // There is no default, so that the compiler demands a rule for each new op. The ops below
      // never give an undefined value here.
      // clang-format off
      case Const: case Undef: case ProgramId: case NumPrograms: case SubCore: case Iota: case Move:
      case Store: case DmaLoad: case DmaStore: case DmaAtomic: case For: case Loop: case If:
      case Barrier: case GridBarrier: case BarrierCounter: case SetFlag: case WaitFlag: case Print:
      case Watch: case Assert:
        break;
        // clang-format on
    }
    fail(Fault::Internal, op.loc, "the checker has no rule for ", info(op.opcode).name);
  }

  // Rebuilds a loop or a branch. Its bounds and conditions must be defined, and it carries a shadow
  // for each of its results that may be undefined.
  void rewrite_control(const Op& op) {
    Value control;
    for (size_t i = 0; i < op.operands.size() - op.inits().size(); ++i)
      control = merge(control, shadow(op.operands[i]));
    require_defined(control, Site::Control, op);
    const auto with_shadows = [&](const Values& old) {
      Values values = get_all(old);
      for (size_t i = 0; i < old.size(); ++i) {
        if (may_be_undefined_[op.results[i]]) values.push_back(whole_shadow(old[i]));
      }
      return values;
    };
    const auto adopt = [&](const Values& old, const Values& values) {
      map_all(old, values);
      for (size_t i = 0, next = old.size(); i < old.size(); ++i) {
        if (may_be_undefined_[op.results[i]]) shadows_[old[i]] = values[next++];
      }
    };
    adopt(op.results,
          rebuild(op, with_shadows(op.inits()), [&](const Block& old, const Values& carried) {
            adopt(op.carried(), carried);
            rewrite_ops(old);
            require_defined(shadow(old.condition), Site::Control, op);
            return with_shadows(old.yields);
          }));
  }

  void rewrite(const Op& op) override {
    if (!op.regions.empty()) return rewrite_control(op);
    if (op.opcode == Opcode::Load || op.opcode == Opcode::Store || op.opcode == Opcode::Atomic)
      check_access(op);
    copy(op);
    if (op.opcode == Opcode::Store) unmark_written_back(op);
    if (op.results.empty() || !may_be_undefined_[op.result()]) return;
    if (const Value lanes = shadow_of(op))
      shadows_[op.result()] = b.broadcast(lanes, source.type(op.result()).shape);
  }

  const std::set<ParamId>& unwritten_;
  ValueMap<ParamId> origins_;
  ValueMap<bool> may_be_undefined_;
  ValueMap<Value> shadows_;
  DType dtype_ = DType::I8;  // the shadows' type, which is wide enough to number all sources
};

}  // namespace

Tracked track_undefined(const Function& function, const std::set<ParamId>& unwritten) {
  Tracker tracker(function, unwritten);
  return {tracker.run(), {std::move(tracker.sources), std::move(tracker.sinks)}};
}

}  // namespace piton::check
