#include "compile/tile/legalize_math.h"

#include <map>

#include "ir/rewriter.h"

namespace piton::compile {
namespace {

using namespace ir;

class MathLegalizer : public Rewriter {
 public:
  MathLegalizer(const Function& function, const Chip& chip) : Rewriter(function), chip_(chip) {}

 private:
  MathOp legal(MathOp op) const {
    if (chip_.compiler.tests_nan) return op;
    return op == MathOp::MinNum ? MathOp::Min : op == MathOp::MaxNum ? MathOp::Max : op;
  }

  Value widen(Value value) {
    const Type type = b.type(value);
    const Value small = b.function().unbroadcast(value);
    const auto known = unrounded_.find(small);
    const Value wide = known == unrounded_.end() ? b.cast(small, DType::F32)
                                                 : b.math(MathOp::RoundBf16, {known->second});
    return small == value ? wide : b.broadcast(wide, type.shape);
  }

  void rewrite(const Op& op) override {
    if (op.opcode != Opcode::Math || op.math() == MathOp::Select) return copy(op);
    const Type& type = source.type(op.result());
    if (type.is_scalar() || type.space != Space::UB) return copy(op);
    Values operands = get_all(op.operands);
    const bool is_bf16 = b.type(operands[0]).dtype == DType::BF16;
    if (is_cast(op.math())) {
      const bool was_wide = is_bf16 && type.dtype == DType::F32 && unrounded_.contains(operands[0]);
      return was_wide ? map(op.result(), widen(operands[0])) : copy(op);
    }
    if (!is_bf16 && legal(op.math()) == op.math()) return copy(op);
    for (Value& operand : operands) operand = is_bf16 ? widen(operand) : operand;
    const Value result = b.math(legal(op.math()), operands);
    map(op.result(), b.cast(result, type.dtype));
    if (type.dtype == DType::BF16) unrounded_[get(op.result())] = result;
  }

  const Chip& chip_;
  std::map<Value, Value> unrounded_;  // from a bf16 result to the fp32 one that it came from
};

}  // namespace

Function legalize_math(const Function& function, const Chip& chip) {
  return MathLegalizer(function, chip).run();
}

}  // namespace piton::compile
