#include "check/track_undefined.h"

#include <algorithm>
#include <utility>

#include "ir/tile/origins.h"
#include "ir/tile/rewriter.h"
#include "support/error.h"

namespace piton::check {
namespace {

using namespace tile;

// One lane of a tile, computed from scalars, so that a report keeps no tile of addresses alive.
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

// An absent shadow stands for a value that is defined throughout.
class Tracker : public Rewriter {
 public:
  Tracker(const Function& function, const std::set<ParamId>& unwritten)
      : Rewriter(function),
        unwritten_(unwritten),
        origins_(pointer_origins(function)),
        suspect_(function),
        shadows_(function) {
    find_suspects();
    int64_t count = 0;
    walk(source.body, [&](const Op& op) { count += sources_in(op); });
    dtype_ = count <= INT8_MAX ? DType::I8 : DType::I32;
  }

  std::vector<Site> sources;
  std::vector<Site> sinks;

 private:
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

  // A load can be two.
  int sources_in(const Op& op) const {
    const std::array kinds{masks_lanes(op), may_read_unwritten(op), may_divide_by_zero(op),
                           is_fresh_buffer(op)};
    return static_cast<int>(std::ranges::count(kinds, true));
  }

  void find_suspects() {
    bool changed = true;
    const auto mark = [&](Value value, bool is_source, const Values& inputs) {
      const auto is_suspect = [&](Value input) { return input && suspect_[input]; };
      if (!suspect_[value] && (is_source || std::ranges::any_of(inputs, is_suspect)))
        suspect_[value] = changed = true;
    };
    const auto visit = [&](const Op& op) {
      for (size_t i = 0; i < op.results.size(); ++i) {
        mark(op.results[i], sources_in(op) > 0, op.regions.empty() ? op.operands : op.incoming(i));
        if (op.is_loop()) mark(op.carried()[i], false, {op.results[i]});
      }
    };
    while (std::exchange(changed, false)) walk(source.body, visit);
  }

  Value defined() { return b.constant(dtype_, 0); }
  Value shadow(Value old) const { return old ? shadows_[old] : old; }
  Value or_defined(Value maybe) { return maybe ? maybe : defined(); }
  Value whole_shadow(Value old) {
    return b.broadcast(or_defined(shadow(old)), source.type(old).shape);
  }
  // The condition under which a shadow is plainly 0. Most kernels store under the mask that they
  // loaded with, and then need no shadow at all.
  Value defined_where(Value lanes) const {
    const Function& built = b.function();
    const Op* op = lanes ? built.def(built.unbroadcast(lanes)) : nullptr;
    const bool selects = op != nullptr && op->is(MathOp::Select);
    return selects && built.constant(op->operands[1]) == 0 ? op->operands[0] : Value{};
  }
  Value worst(Value first, Value second) {
    if (!first || !second) return first ? first : second;
    const Value lanes = b.math(MathOp::Max, {first, second});
    const Value where = defined_where(first);
    return where && where == defined_where(second) ? choose(where, {}, lanes) : lanes;
  }
  Value choose(Value condition, Value taken, Value otherwise) {
    if (condition && defined_where(taken) == b.function().unbroadcast(condition)) taken = {};
    if (!condition || (!taken && !otherwise)) return taken;
    return b.math(MathOp::Select, {condition, or_defined(taken), or_defined(otherwise)});
  }
  Value worst_along(Value tile, size_t axis) {
    if (!tile) return tile;
    const Value stored = b.function().unbroadcast(tile);
    Type type = b.type(stored);
    if (type.is_scalar() || std::exchange(type.shape[axis], 1) == 1) return stored;
    return b.emit(Opcode::Reduce, {stored}, type,
                  {.math = MathOp::Max, .axis = static_cast<int64_t>(axis)});
  }
  Value flat(Value tile) { return b.reshape(tile, {element_count(b.type(tile).shape)}); }
  Value worst_of_all(Value tile) {
    return b.reshape(worst_along(flat(b.function().unbroadcast(tile)), 0), {});
  }

  Site site_of(Site::Kind kind, const Op& op) const {
    if (kind == Site::Control) return {kind, op.loc, ParamId{}, 1};
    const Value moved = op.opcode == Opcode::Store ? op.operands[2] : op.result();
    return {kind, op.loc, origin_of(op), byte_size(source.type(moved).dtype)};
  }

  Value address_of_worst(Value lanes, Value addresses) {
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

  void forbid(Value lanes, Site::Kind kind, const Op& op) {
    if (!lanes) return;
    const Value number = worst_of_all(lanes);
    b.branch(b.math(MathOp::Ne, {number, defined()}), [&](bool taken) {
      if (!taken) return Values{};
      const Value address =
          kind == Site::Control ? b.i64(0) : address_of_worst(lanes, get(op.operands[0]));
      b.emit({Opcode::Watch, {flat(number), flat(address)}, {.site = std::ssize(sinks)}}, {});
      sinks.push_back(site_of(kind, op));
      return Values{};
    });
  }

  // To write back, unchanged, what was loaded from the same place makes nothing depend on it.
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
      return worst(shadow(in[0]), choose(get(in[0]), own(in[1]), own(in[2])));
    if (op->opcode != Opcode::Insert || own(in[0])) return own(stored);
    Values operands = get_all(in);
    operands[0] = b.broadcast(defined(), source.type(stored).shape);
    operands[1] = whole_shadow(in[1]);
    return worst(emit_like(*op, operands, b.type(operands[0])), worst_operand(*op, 2));
  }

  void check_access(const Op& op) {
    const Value mask = get(op.operands[1]);
    forbid(shadow(op.operands[1]), Site::Mask, op);
    forbid(choose(mask, shadow(op.operands[0]), {}), Site::Address, op);
    if (op.opcode == Opcode::Load) return;
    const bool stores = op.opcode == Opcode::Store;
    const Value sent = stores ? shadow_as_stored(op) : worst_operand(op, 2);
    forbid(choose(mask, sent, {}), stores ? Site::StoredValue : Site::AtomicValue, op);
  }

  // The store has marked all its lanes as written, but those that it wrote back are not.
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
      // The loaded tile is an operand only so that the Vector core asks after the load.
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

  Value worst_operand(const Op& op, size_t first = 0) {
    Value lanes;
    for (size_t i = first; i < op.operands.size(); ++i)
      lanes = worst(lanes, shadow(op.operands[i]));
    return lanes;
  }

  // `tl.flip` swaps the lanes of each pair by `x ^ xor_sum(x)`, in which a lane cancels itself.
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
      return worst(shadow(in[0]), choose(get(in[0]), shadow(in[1]), shadow(in[2])));
    Value lanes = worst_operand(op);
    if (may_divide_by_zero(op)) {
      sources.push_back({Site::ZeroDivisor, op.loc, ParamId{}, 1});
      const Value is_zero =
          b.math(MathOp::Eq, {get(in[1]), b.constant(source.type(in[1]).dtype, 0)});
      // A divisor that is itself undefined is the better thing to report.
      const Value own = choose(is_zero, b.constant(dtype_, std::ssize(sources)), {});
      return lanes ? choose(b.math(MathOp::Eq, {lanes, defined()}), own, lanes) : own;
    }
    // A defined 0 decides an integer `and` or product. No float does, since the other may be NaN.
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

  // The same op, on the shadows of its first `tiles` operands.
  Value rearranged(const Op& op, size_t tiles) {
    Values operands = get_all(op.operands);
    for (size_t i = 0; i < tiles; ++i) operands[i] = whole_shadow(op.operands[i]);
    const Value moved = emit_like(op, operands, {dtype_, source.type(op.result()).shape});
    return worst(moved, worst_operand(op, tiles));
  }

  Value shadow_of(const Op& op) {
    using enum Opcode;
    if (is_fresh_buffer(op)) {
      sources.push_back({Site::FreshBuffer, op.loc, ParamId{}, 1});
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
      case Sort: return worst_along(first, op.attrs.axis);
      case Scan:
        return b.emit(Scan, {whole_shadow(op.operands[0])}, b.type(whole_shadow(op.operands[0])),
                      {.math = MathOp::Max, .axis = op.attrs.axis, .reverse = op.attrs.reverse});
      case Histogram:
        return worst_along(worst(choose(get(op.operands[1]), first, {}), shadow(op.operands[1])),
                           0);
      case Dot: {
        const size_t last = source.type(op.result()).rank() - 1;
        return worst(worst(worst_along(first, last), worst_along(shadow(op.operands[1]), last - 1)),
                     shadow(op.operands[2]));
      }
      // No default, so that a new op must be given a rule. None of these passes a value on here.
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

  void rewrite_control(const Op& op) {
    Value steering;
    for (size_t i = 0; i < op.operands.size() - op.inits().size(); ++i)
      steering = worst(steering, shadow(op.operands[i]));
    forbid(steering, Site::Control, op);
    const auto with_shadows = [&](const Values& old) {
      Values values = get_all(old);
      for (size_t i = 0; i < old.size(); ++i) {
        if (suspect_[op.results[i]]) values.push_back(whole_shadow(old[i]));
      }
      return values;
    };
    const auto adopt = [&](const Values& old, const Values& values) {
      map_all(old, values);
      for (size_t i = 0, next = old.size(); i < old.size(); ++i) {
        if (suspect_[op.results[i]]) shadows_[old[i]] = values[next++];
      }
    };
    adopt(op.results,
          rebuild(op, with_shadows(op.inits()), [&](const Block& old, const Values& carried) {
            adopt(op.carried(), carried);
            rewrite_ops(old);
            forbid(shadow(old.condition), Site::Control, op);
            return with_shadows(old.yields);
          }));
  }

  void rewrite(const Op& op) override {
    if (!op.regions.empty()) return rewrite_control(op);
    if (op.opcode == Opcode::Load || op.opcode == Opcode::Store || op.opcode == Opcode::Atomic)
      check_access(op);
    copy(op);
    if (op.opcode == Opcode::Store) unmark_written_back(op);
    if (op.results.empty() || !suspect_[op.result()]) return;
    if (const Value lanes = shadow_of(op))
      shadows_[op.result()] = b.broadcast(lanes, source.type(op.result()).shape);
  }

  const std::set<ParamId>& unwritten_;
  ValueMap<ParamId> origins_;
  ValueMap<bool> suspect_;
  ValueMap<Value> shadows_;
  DType dtype_ = DType::I8;
};

}  // namespace

Tracked track_undefined(const Function& function, const std::set<ParamId>& unwritten) {
  Tracker tracker(function, unwritten);
  return {tracker.run(), {std::move(tracker.sources), std::move(tracker.sinks)}};
}

}  // namespace piton::check
