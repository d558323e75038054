#include "ir/tile/builder.h"

#include <algorithm>

#include "ir/tile/fold.h"
#include "ir/tile/verify.h"
#include "support/error.h"
#include "support/stop.h"

namespace piton::tile {
namespace {

constexpr size_t kMaxNesting = 100;
constexpr size_t kOpsBetweenStops = 256;

Values with_front(Values front, const Values& rest) {
  front.insert(front.end(), rest.begin(), rest.end());
  return front;
}

// Applies identities such as x + 0 = x and x * 0 = 0 to an integer op. Returns the operand that
// equals the result, or no value.
Value apply_identity(const Function& function, MathOp op, Value a, Value b) {
  const DType dtype = function.type(a).dtype;
  const auto left = function.constant(a);
  const auto right = function.constant(b);
  const auto either = [&](int64_t neutral) {
    if (right == neutral) return a;
    return left == neutral ? b : Value{};
  };
  const auto zero_or_either = [&](int64_t neutral) {
    if (right == 0) return b;
    return left == 0 ? a : either(neutral);
  };
  switch (op) {
    case MathOp::Add:
    case MathOp::Or: return either(0);
    case MathOp::Sub:
    case MathOp::Offset: return right == 0 ? a : Value{};
    case MathOp::DivS: return right == 1 ? a : Value{};
    case MathOp::Mul: return zero_or_either(1);
    case MathOp::And: return zero_or_either(wrap(-1, dtype));
    case MathOp::Min:
    case MathOp::Max: return a == b ? a : Value{};
    default: return {};
  }
}

}  // namespace

Shape joint_shape(const Function& function, const Values& operands) {
  Shape joint;
  for (const Value operand : operands) {
    const Shape& shape = function.type(operand).shape;
    if (joint.empty()) joint = shape;
    for (size_t axis = 0; axis < std::min(shape.size(), joint.size()); ++axis) {
      joint[axis] = std::max(joint[axis], shape[axis]);
    }
  }
  return joint;
}

Builder::Builder(std::string name, Loc loc) : loc(loc), scopes_(1) {
  function_.name = std::move(name);
  function_.loc = loc;
}

Value Builder::add_param(Param param, DType dtype) {
  function_.params.push_back(std::move(param));
  return scopes_[0].block.args.emplace_back(new_value({dtype}, 0));
}

Function Builder::finish() {
  function_.body = std::move(scopes_[0].block);
  return std::move(function_);
}

Value Builder::new_value(Type type, size_t depth) {
  if (type.rank() > kMaxRank)
    fail(Fault::Limit, loc, "a tile has more than ", kMaxRank, " axes. Reshape it to fewer");
  depth_.push_back(depth);
  return function_.add_value(std::move(type));
}

size_t Builder::hoisted_depth(const Op& op) const {
  if (op.opcode == Opcode::Const) return 0;
  size_t depth = scopes_.size() - 1;
  if (info(op.opcode).effect != Effect::Pure) return depth;
  size_t needed = 0;
  for (const Value operand : op.operands) {
    if (operand) needed = std::max(needed, depth_[operand.id]);
  }
  while (depth > needed && scopes_[depth].is_loop) --depth;
  return depth;
}

Values Builder::emit(Op op, const std::vector<Type>& result_types) {
  if (++emitted_ % kOpsBetweenStops == 0) stop_point(loc);
  op.loc = loc;
  if (verifies && op.regions.empty()) verify(function_, op, result_types);
  const Effect effect = info(op.opcode).effect;
  std::optional<Key> key;
  if (effect == Effect::Pure || effect == Effect::Faults) {
    const Type& result = result_types[0];
    if (const Value simpler = simplify(op, result)) return {simpler};
    key = {op.opcode, op.operands, op.attrs, result.dtype, result.shape, result.space};
    for (const Scope& scope : scopes_) {
      if (const auto found = scope.known.find(*key); found != scope.known.end()) {
        return {found->second};
      }
    }
  }
  const size_t depth = hoisted_depth(op);
  for (const Type& type : result_types) op.results.push_back(new_value(type, depth));
  const Op& added = function_.add_op(std::move(op));
  scopes_[depth].block.ops.push_back(&added);
  if (key) scopes_[depth].known.emplace(std::move(*key), added.result());
  return added.results;
}

Value Builder::emit(Opcode opcode, Values operands, const Type& type, Attrs attrs) {
  return emit({opcode, std::move(operands), std::move(attrs)}, {type})[0];
}

Value Builder::simplify(const Op& op, const Type& result) {
  switch (op.opcode) {
    case Opcode::Math: return simplify_math(op, result);
    case Opcode::Iota: return result.shape[0] == 1 ? broadcast(i32(0), result.shape) : Value{};
    case Opcode::Bitcast:
    case Opcode::Broadcast:
    case Opcode::Reshape:
    case Opcode::Transpose:
    case Opcode::Slice:
    case Opcode::Extract: return simplify_view(op, result);
    default: return {};
  }
}

Value Builder::simplify_math(const Op& op, const Type& result) {
  const Values& operands = op.operands;
  Values sources;
  std::vector<int64_t> constants;
  for (const Value operand : operands) {
    sources.push_back(function_.unbroadcast(operand));
    if (const auto known = function_.constant(operand)) constants.push_back(*known);
  }
  if (sources != operands) {
    return broadcast(elementwise(op.math(), sources, result.dtype), result.shape);
  }
  const DType dtype = type(operands[0]).dtype;
  if (constants.size() == operands.size()) {
    if (const auto folded = fold(op.math(), dtype, result.dtype, constants)) {
      return broadcast(constant(result.dtype, *folded), result.shape);
    }
  }
  Value same;
  if (is_cast(op.math())) {
    if (dtype == result.dtype) same = operands[0];
  } else if (op.is(MathOp::Select)) {
    if (const auto taken = function_.constant(operands[0])) same = operands[*taken != 0 ? 1 : 2];
    if (operands[1] == operands[2]) same = operands[1];
  } else if (!is_float(dtype) && operands.size() == 2) {
    same = apply_identity(function_, op.math(), operands[0], operands[1]);
  }
  return same ? broadcast(same, result.shape) : same;
}

Value Builder::simplify_view(const Op& op, const Type& result) {
  const Value input = op.operands[0];
  const bool keeps_order = op.opcode != Opcode::Transpose && op.opcode != Opcode::Slice;
  if (keeps_order && type(input) == result) return input;
  if (result.space != Space::UB) return {};

  const Value source = function_.unbroadcast(input);
  const Shape& source_shape = type(source).shape;
  if (op.opcode == Opcode::Bitcast) {
    if (const auto bits = function_.constant(input)) {
      return broadcast(constant(result.dtype, *bits), result.shape);
    }
    if (source == input) return {};
    return broadcast(emit(Opcode::Bitcast, {source}, {result.dtype, source_shape}), result.shape);
  }
  if (op.opcode == Opcode::Transpose) {
    Shape moved = op.attrs.order;
    std::erase_if(moved, [&](int64_t axis) { return type(input).shape[axis] == 1; });
    if (std::ranges::is_sorted(moved)) return reshape(input, result.shape);
  }
  if (op.opcode == Opcode::Reshape) {
    if (const Op* inner = function_.def(input, Opcode::Reshape)) {
      return reshape(inner->operands[0], result.shape);
    }
  }
  if (source == input) return {};
  if (source_shape.empty() || op.opcode == Opcode::Broadcast)
    return broadcast(source, result.shape);
  if (op.opcode == Opcode::Transpose)
    return broadcast(transpose(source, op.attrs.order), result.shape);
  const Shape& shape = type(input).shape;
  if (op.opcode == Opcode::Reshape && without_units(shape) == without_units(result.shape)) {
    const Shape small = across_units<int64_t>(source_shape, shape, result.shape, 1);
    return broadcast(reshape(source, small), result.shape);
  }
  return {};
}

Value Builder::constant(DType dtype, int64_t encoded) {
  return emit(Opcode::Const, {}, {dtype}, {.value = {wrap(encoded, dtype)}});
}

Value Builder::elementwise(MathOp op, const Values& operands, DType result) {
  return emit(Opcode::Math, operands, {result, joint_shape(function_, operands)}, {.math = op});
}

Value Builder::math(MathOp op, const Values& operands) {
  const bool compares = info(op).result == MathResult::Bool;
  return elementwise(op, operands,
                     compares ? DType::Bool : type(operands.at(operands.size() - 1)).dtype);
}

Value Builder::cast(Value value, DType to, MathOp how) { return elementwise(how, {value}, to); }

Value Builder::broadcast(Value value, const Shape& shape) {
  return emit(Opcode::Broadcast, {value}, {type(value).dtype, shape, type(value).space});
}

Value Builder::reshape(Value value, const Shape& shape) {
  if (type(value).is_scalar()) return broadcast(value, shape);
  if (shape.empty()) return first_element(value);
  return emit(Opcode::Reshape, {value}, {type(value).dtype, shape, type(value).space});
}

Value Builder::transpose(Value value, const Shape& order) {
  if (std::ranges::is_sorted(order)) return value;
  const Type& from = type(value);
  return emit(Opcode::Transpose, {value}, {from.dtype, permuted(from.shape, order), from.space},
              {.order = order});
}

Value Builder::iota(int64_t length, size_t axis, size_t rank) {
  Shape shape(rank, 1);
  shape[axis] = length;
  return reshape(emit(Opcode::Iota, {}, {DType::I32, {length}}), shape);
}

Value Builder::slice(Value tile, const Values& starts, const Shape& shape, Shape steps) {
  steps.resize(shape.size(), 1);
  return emit(Opcode::Slice, with_front({tile}, starts),
              {type(tile).dtype, shape, type(tile).space}, {.steps = std::move(steps)});
}

Value Builder::insert(Value tile, Value part, const Values& starts, Shape steps) {
  steps.resize(starts.size(), 1);
  return emit(Opcode::Insert, with_front({tile, part}, starts), type(tile),
              {.steps = std::move(steps)});
}

Value Builder::extract(Value tile, const Values& indices) {
  return emit(Opcode::Extract, with_front({tile}, indices), {type(tile).dtype});
}

Value Builder::first_element(Value tile) {
  return extract(tile, Values(type(tile).rank(), i32(0)));
}

Values Builder::control(Op op, size_t carried, const RegionBody& body) {
  if (scopes_.size() > kMaxNesting) {
    fail(Fault::Limit, loc, "loops and branches nest more than ", kMaxNesting,
         " deep. Merge conditions, or use tl.where in place of early returns");
  }
  op.loc = loc;
  if (op.opcode == Opcode::If) {
    if (const auto taken = function_.constant(op.operands[0])) {
      Block inlined;
      body(*taken != 0 ? 0 : 1, inlined);
      return inlined.yields;
    }
  }
  op.regions.resize(op.is_loop() ? 1 : 2);
  for (size_t index = 0; index < op.regions.size(); ++index) {
    Block& region = op.regions[index];
    const size_t depth = scopes_.size();
    if (op.opcode == Opcode::For) region.args.push_back(new_value(type(op.operands[0]), depth));
    for (size_t i = op.operands.size() - carried; i < op.operands.size(); ++i) {
      region.args.push_back(new_value(type(op.operands[i]), depth));
    }
    scopes_.push_back({{}, op.is_loop(), {}});
    body(index, region);
    region.ops = std::move(scopes_.back().block.ops);
    scopes_.pop_back();
  }
  loc = op.loc;
  std::vector<Type> types;
  for (const Value yielded : op.regions[0].yields) types.push_back(type(yielded));
  return emit(std::move(op), types);
}

Values Builder::counted_loop(Value start, Value stop, Value step, const Values& inits,
                             const std::function<Values(Value, const Values&)>& body,
                             LoopKind kind) {
  return control({Opcode::For, with_front({start, stop, step}, inits), {.kind = kind}},
                 inits.size(), [&](size_t, Block& region) {
                   region.yields =
                       body(region.args[0], {region.args.begin() + 1, region.args.end()});
                 });
}

Values Builder::branch(Value condition, const std::function<Values(bool)>& body) {
  return control({Opcode::If, {condition}}, 0,
                 [&](size_t index, Block& region) { region.yields = body(index == 0); });
}

}  // namespace piton::tile
