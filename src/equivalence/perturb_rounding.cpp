#include "equivalence/perturb_rounding.h"

#include "ir/tile/rewriter.h"

namespace piton::equivalence {
namespace {

using namespace tile;

// Returns whether the op's result is always exact, so that it never rounds.
bool is_exact(MathOp op) {
  switch (op) {
    case MathOp::Min:
    case MathOp::Max:
    case MathOp::MinNum:
    case MathOp::MaxNum:
    case MathOp::Abs:
    case MathOp::Relu:
    case MathOp::Floor:
    case MathOp::Ceil:
    case MathOp::Trunc:
    case MathOp::Round:
    case MathOp::Rint:
    case MathOp::Copysign:
    case MathOp::Select: return true;
    default: return false;
  }
}

class RoundingPerturber : public Rewriter {
 public:
  RoundingPerturber(const Function& function, int sample) : Rewriter(function), sample_(sample) {}

 private:
  bool rounds(const Op& op) const {
    if (op.results.size() != 1 || !is_float(source.type(op.result()).dtype)) return false;
    if (op.opcode == Opcode::Dot) return true;
    if (op.opcode != Opcode::Math && op.opcode != Opcode::Reduce && op.opcode != Opcode::Scan)
      return false;
    if (!is_cast(op.math())) return !is_exact(op.math());
    const DType from = source.type(op.operands[0]).dtype;
    return is_float(from) && source.type(op.result()).dtype != DType::F32;
  }

  // Emits code that XORs the value's last bit with a higher bit, which `sample_` selects.
  Value flip_last_bit(Value value) {
    const Type type = b.type(value);
    const DType word = type.dtype == DType::F32 ? DType::I32 : DType::I16;
    const Value bits = b.emit(Opcode::Bitcast, {value}, {word, type.shape, type.space});
    const Value other = b.math(MathOp::ShrS, {bits, b.constant(word, 1 + sample_)});
    const Value flip = b.math(MathOp::And, {other, b.constant(word, 1)});
    return b.emit(Opcode::Bitcast, {b.math(MathOp::Xor, {bits, flip})}, type);
  }

  void rewrite(const Op& op) override {
    if (!rounds(op)) return copy(op);
    // A dot, a reduction or a scan in fp32 also rounds its partial sums. Those are out of reach, so
    // its input is perturbed instead.
    Values operands = get_all(op.operands);
    if (op.opcode != Opcode::Math && b.type(operands[0]).dtype == DType::F32)
      operands[0] = flip_last_bit(operands[0]);
    map(op.result(), flip_last_bit(emit_like(op, operands, source.type(op.result()))));
  }

  int sample_;
};

}  // namespace

Function perturb_rounding(const Function& function, int sample) {
  return RoundingPerturber(function, sample).run();
}

}  // namespace piton::equivalence
