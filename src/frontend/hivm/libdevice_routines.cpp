// This file imports the routines of libdevice, which Triton-Ascend 3.6 calls for fp32.
//
// Each is a fixed sequence of Vector instructions on whole rows. The host computes the function
// itself, so the values do not show the errors of those sequences.
#include <algorithm>

#include "frontend/hivm/operands.h"
#include "support/scanner.h"

namespace piton::hivm {
namespace {

using buffer::Instr;
using buffer::Op;

struct Function {
  std::string_view names;   // of the routines, without `_fp32`
  std::string_view result;  // a `MathOp`, the `Rounding` of a conversion, or one of `formula_of`
  size_t inputs;
  std::string_view steps = {};
  // Some routines first test whether all the inputs are ordinary, and then take these steps. They
  // do so for whole repeats, up to `kMostTested` elements. The inputs are taken to pass.
  std::string_view short_steps = {};
  int64_t pieces = 1;  // `steps` run this many times, each on a piece of the row
};

// clang-format off
constexpr Function kFunctions[] = {  // NOLINT(*-avoid-c-arrays): sized by its rows
#include "frontend/hivm/libdevice_routines.def"
};
// clang-format on

constexpr int64_t kMostTested = 4096;
constexpr int64_t kPerRepeat = kRepeatBits / 32;

const Function* find_function(std::string_view name) {
  const std::string word = cat(' ', name, ' ');
  const auto* const found = std::ranges::find_if(kFunctions, [&](const Function& function) {
    return cat(' ', function.names, ' ').find(word) != std::string::npos;
  });
  return found == std::end(kFunctions) ? nullptr : found;
}

void add_steps(Plan& plan, std::string_view steps, const Count& elements) {
  for (Scanner text(steps, "steps"); text.peek() != 0;) {
    const std::string_view name = text.word();
    const int64_t count = text.accept("*") ? text.integer() : 1;
    if (name == buffer::kBarrierStep) {
      plan.barrier(count);
    } else {
      plan.issue({name, 32}, count, ceil_div(elements, kPerRepeat) * count);
    }
  }
}

void add_function(Plan& plan, const Function& function, const Count& elements) {
  const auto in_general = [&] {
    plan.loop(function.pieces,
              [&] { add_steps(plan, function.steps, ceil_div(elements, function.pieces)); });
  };
  const auto after_test = [&] {
    plan.drain();
    plan.resume();
    add_steps(plan, function.short_steps, elements);
  };
  if (function.short_steps.empty()) return in_general();
  plan.estimated = true;
  plan.when((elements % kPerRepeat == 0) & (elements <= kMostTested), after_test, in_general);
}

// Returns the instructions that compute a function for which there is no one op. All but the first
// work in place on the result.
std::vector<Instr> formula_of(const Call& call, std::string_view name, const Memref& out) {
  using enum MathOp;
  constexpr int64_t kInfinity = 0x7f800000;
  Importer& in = call.in;
  const auto op = [&](MathOp math, const Values& inputs) {
    return elementwise_instr(in, Op::Math, math, inputs, out);
  };
  const auto integer = [&](int64_t value) { return in.constant(DType::I32, value); };
  const auto real = [&](float value) {
    return in.constant(DType::F32, encode_float(value, DType::F32));
  };
  const Memref x = call.memref(0);
  Memref bits = x;
  bits.dtype = DType::I32;
  const auto is_positive = [&](MathOp math, const Values& inputs) {
    return std::vector{op(And, {bits, integer(INT32_MAX)}), op(math, inputs),
                       op(Max, {out, integer(0)}), op(Min, {out, integer(1)})};
  };
  if (name == "isnan") return is_positive(Sub, {out, integer(kInfinity)});
  if (name == "finite") return is_positive(Sub, {integer(kInfinity), out});
  if (name == "isinf") {
    std::vector<Instr> differs = is_positive(Xor, {out, integer(kInfinity)});
    differs.push_back(op(Xor, {out, integer(1)}));
    return differs;
  }
  if (name == "signbit") return {op(ShrU, {bits, integer(31)})};
  if (name == "bits") return {op(Or, {bits, integer(0)})};
  if (name == "reciprocal") return {op(Div, {real(1), x})};
  if (name == "saturate") return {op(MaxNum, {x, real(0)}), op(MinNum, {out, real(1)})};
  if (name == "ldexp") return {op(Cast, {call.args[1]}), op(Exp2, {out}), op(Mul, {out, x})};
  in.unsupported("it has no op for the function ", name);
}

void emit_function(Call& call, const Function& function) {
  const Memref out = call.memref(function.inputs);
  const auto math = find_named<MathOp>(kMathOps, function.result);
  const std::vector<Instr> instrs = math ? std::vector{on_tiles(call, *math, function.inputs)}
                                         : formula_of(call, function.result, out);
  for (const Instr& instr : instrs) check_operands(call.in, instr);
  for (size_t at = 0; at + 1 < instrs.size(); ++at) emit_extra_result(call.in, instrs[at]);
  const Count elements = call.tile(function.inputs).row();
  // The temporary of `pow` holds one piece of a long row.
  const int64_t piece = math == MathOp::Pow ? kMostTested : std::max<int64_t>(elements.most(), 1);
  Plan plan(call.in);
  plan.loop(elements / piece, [&] { add_function(plan, function, piece); });
  plan.when(elements % piece > 0, [&] { add_function(plan, function, elements % piece); });
  call.emit(plan, instrs.back());
}

}  // namespace

// The operands are the inputs, the result, and perhaps a temporary. The routines ignore strides.
bool import_libdevice_call(Importer& in, const mlir::Operation& op, std::string_view callee) {
  constexpr std::string_view kSuffix = "_fp32";
  if (!callee.ends_with(kSuffix)) return false;
  const Function* function = find_function(callee.substr(0, callee.size() - kSuffix.size()));
  if (function == nullptr) return false;
  const size_t tiles = function->inputs + 1;
  in.require_valid(op.operands.size() == tiles || op.operands.size() == tiles + 1,
                   "has the wrong number of operands");
  const Routine routine{callee, {}, nullptr};
  Call call{in, routine, callee};
  for (size_t at = 0; at < op.operands.size(); ++at) {
    Memref row = in.memref(op, at);
    in.require_valid(row.space == Space::UB && row.rank() == 1, "needs rows in UB");
    row.strides = {in.index(1)};
    if (at < tiles) {
      call.args.emplace_back(row);
    } else {
      call.scratch = row.buffer;
    }
  }
  require(call, call.is_aligned(), "the library has it only for a row that is aligned in UB");
  using buffer::Rounding;
  if (const auto rounding = find_named<Rounding>(names_of(Rounding{}), function->result)) {
    call.args.emplace_back(in.index(static_cast<int64_t>(*rounding)));
    emit_cast(call);
  } else {
    emit_function(call, *function);
  }
  return true;
}

}  // namespace piton::hivm
