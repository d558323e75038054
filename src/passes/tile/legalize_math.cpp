#include "passes/tile/legalize_math.h"

#include <map>

#include "ir/tile/rewriter.h"

namespace piton::passes {
namespace {

using namespace tile;

class MathLegalizer : public Rewriter {
 public:
  MathLegalizer(const Function& function, const Toolchain& toolchain)
      : Rewriter(function), toolchain_(toolchain) {}

 private:
  MathOp legal(MathOp op) const {
    if (toolchain_.max_tests_nan) return op;
    if (op == MathOp::MinNum) return MathOp::Min;
    return op == MathOp::MaxNum ? MathOp::Max : op;
  }

  Value widen(Value old) {
    const Value small = source.unbroadcast(old);
    const auto known = unrounded_.find(small);
    const Value wide = known == unrounded_.end() ? b.cast(get(small), DType::F32) : known->second;
    return small == old ? wide : b.broadcast(wide, source.type(old).shape);
  }

  // Rewrites a reshape or a reduction of a bf16 tile to work on its fp32 form.
  void rewrite_widened(const Op& op) {
    const Type& type = source.type(op.result());
    const Value wide = widen(op.operands[0]);
    const Value result = op.opcode == Opcode::Reshape
                             ? b.reshape(wide, type.shape)
                             : b.emit(op.opcode, {wide}, {DType::F32, type.shape}, op.attrs);
    unrounded_[op.result()] = result;
    // The bf16 form of a reshape is a view of the rounded input, which saves a second cast.
    if (op.opcode == Opcode::Reshape) return copy(op);
    map(op.result(), b.cast(result, type.dtype));
  }

  bool continues_chain(const Op& op) const {
    if (op.opcode != Opcode::Reshape && op.opcode != Opcode::Reduce) return false;
    const Type& type = source.type(op.result());
    return !type.is_scalar() && type.space == Space::UB && unrounded_.contains(op.operands[0]);
  }

  void rewrite(const Op& op) override {
    if (continues_chain(op)) return rewrite_widened(op);
    if (op.opcode != Opcode::Math || op.math() == MathOp::Select) return copy(op);
    const Type& type = source.type(op.result());
    if (type.is_scalar() || type.space != Space::UB) return copy(op);
    const Value first = op.operands[0];
    if (is_cast(op.math())) {
      const bool was_wide = type.dtype == DType::F32 && unrounded_.contains(first);
      return was_wide ? map(op.result(), widen(first)) : copy(op);
    }
    const bool is_bf16 = source.type(first).dtype == DType::BF16;
    if (!is_bf16 && legal(op.math()) == op.math()) return copy(op);
    Values operands;
    for (const Value old : op.operands) operands.push_back(is_bf16 ? widen(old) : get(old));
    const Value result = b.math(legal(op.math()), operands);
    map(op.result(), b.cast(result, type.dtype));
    if (type.dtype == DType::BF16) unrounded_[op.result()] = result;
  }

  const Toolchain& toolchain_;
  std::map<Value, Value> unrounded_;  // from an old bf16 result to the new fp32 one
};

}  // namespace

Function legalize_math(const Function& function, const Toolchain& toolchain) {
  return MathLegalizer(function, toolchain).run();
}

}  // namespace piton::passes
