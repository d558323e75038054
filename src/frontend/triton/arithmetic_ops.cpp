// This file translates Triton's constants and elementwise ops.
#include <charconv>

#include "frontend/arith/arith_ops.h"
#include "frontend/triton/importer.h"
#include "support/scanner.h"

namespace piton::triton {
namespace {

Handler math(MathOp how) {
  return
      [how](Importer& in, const Operation& op) { in.define(op, in.b.math(how, in.operands(op))); };
}

Handler cast(MathOp how) {
  return [how](Importer& in, const Operation& op) {
    in.define(op, in.b.cast(in.operand(op, 0), in.result_type(op).dtype, how));
  };
}

void bitcast(Importer& in, const Operation& op) {
  in.define(op, in.b.emit(Opcode::Bitcast, {in.operand(op, 0)}, in.result_type(op)));
}

int64_t read_mlir_constant(std::string_view word, DType dtype, Loc loc) {
  if (word == "true" || word == "false") return word == "true" ? 1 : 0;
  int64_t integer = 0;
  double real = 0;
  const bool is_hex = word.starts_with("0x");
  const bool is_real = is_float(dtype) && !is_hex;
  const auto [end, error] = is_real ? std::from_chars(word.begin(), word.end(), real)
                                    : std::from_chars(word.begin() + (is_hex ? 2 : 0), word.end(),
                                                      integer, is_hex ? 16 : 10);
  if (error != std::errc{} || end != word.end()) {
    fail(Fault::Invalid, loc, "Triton IR: cannot read the constant ", word);
  }
  return is_real ? encode_float(static_cast<float>(real), dtype) : integer;
}

void constant(Importer& in, const Operation& op) {
  const tile::Type type = in.result_type(op);
  Scanner text(op.attr("value"), "Triton constant");
  text.accept("dense<");
  const int64_t encoded = read_mlir_constant(text.word(), type.dtype, in.b.loc);
  in.define(op, in.b.broadcast(in.b.constant(type.dtype, encoded), type.shape));
}

void compare_integers(Importer& in, const Operation& op) {
  in.define(op, in.b.math(arith::kIntegerPredicates.at(op.integer("predicate")), in.operands(op)));
}

void compare_floats(Importer& in, const Operation& op) {
  using enum MathOp;
  // These are MLIR's numbers for the ordered predicates and for `une`, the ones that Triton emits.
  static const std::map<int64_t, MathOp> kPredicates{{1, Eq}, {2, Gt}, {3, Ge},
                                                     {4, Lt}, {5, Le}, {13, Ne}};
  const auto found = kPredicates.find(op.integer("predicate"));
  if (found == kPredicates.end()) in.unsupported("this float comparison is not supported");
  in.define(op, in.b.math(found->second, in.operands(op)));
}

void clamp(Importer& in, const Operation& op) {
  const bool keeps_nan = op.integer("propagateNan") != 0;
  const Value raised =
      in.b.math(keeps_nan ? MathOp::Max : MathOp::MaxNum, {in.operand(op, 0), in.operand(op, 1)});
  in.define(op, in.b.math(keeps_nan ? MathOp::Min : MathOp::MinNum, {raised, in.operand(op, 2)}));
}

// Narrows a float with rounding towards zero. It rounds to nearest, and then subtracts one from the
// bits wherever that increased the magnitude.
Value narrow_towards_zero(tile::Builder& b, Value wide, DType to) {
  const Value nearest = b.cast(wide, to);
  const Value back = b.math(MathOp::Abs, {b.cast(nearest, b.type(wide).dtype)});
  const Value grew = b.math(MathOp::Gt, {back, b.math(MathOp::Abs, {wide})});
  const Value bits = b.emit(Opcode::Bitcast, {nearest}, {DType::I16, b.type(wide).shape});
  const Value stepped = b.sub(bits, b.cast(grew, DType::I16, MathOp::CastU));
  return b.emit(Opcode::Bitcast, {stepped}, b.type(nearest));
}

void convert_floats(Importer& in, const Operation& op) {
  constexpr int64_t kTowardsZero = 0;
  const DType to = in.result_type(op).dtype;
  const bool truncates = op.has("rounding") && op.integer("rounding") == kTowardsZero;
  const Value input = in.operand(op, 0);
  in.define(op, truncates && bits(to) == 16 ? narrow_towards_zero(in.b, input, to)
                                            : in.b.cast(input, to));
}

void select(Importer& in, const Operation& op) {
  Values chosen;
  for (size_t i = 0; i < in.parts(op, 1).size(); ++i) {
    chosen.push_back(
        in.b.math(MathOp::Select, {in.operand(op, 0), in.parts(op, 1)[i], in.parts(op, 2).at(i)}));
  }
  in.define_all(op, chosen);
}

}  // namespace

Handlers arithmetic_handlers() {
  using enum MathOp;
  Handlers handlers{
      {"arith.constant", constant},   {"arith.cmpi", compare_integers},
      {"arith.cmpf", compare_floats}, {"arith.select", select},
      {"tt.clampf", clamp},           {"tt.fp_to_fp", convert_floats},
      {"tt.precise_divf", math(Div)}, {"arith.remf", math(Rem)},
      {"tt.mulhiui", math(MulHiU)},   {"math.floor", math(Floor)},
      {"math.ceil", math(Ceil)},      {"tt.precise_sqrt", math(Sqrt)},
      {"math.rsqrt", math(Rsqrt)},    {"math.fma", math(Fma)},
      {"math.exp", math(Exp)},        {"math.exp2", math(Exp2)},
      {"math.log", math(Log)},        {"math.log2", math(Log2)},
      {"math.sin", math(Sin)},        {"math.cos", math(Cos)},
      {"math.erf", math(Erf)},        {"arith.bitcast", bitcast},
      {"tt.bitcast", bitcast},        {"tt.ptr_to_int", cast(Cast)},
      {"tt.int_to_ptr", cast(Cast)},
  };
  for (const auto& [name, op] : arith::kElementwise) handlers.emplace(name, math(op));
  for (const auto& [name, op] : arith::kConversions) handlers.emplace(name, cast(op));
  return handlers;
}

}  // namespace piton::triton
