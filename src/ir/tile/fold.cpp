#include "ir/tile/fold.h"

#include <algorithm>

namespace piton::tile {
namespace {

std::optional<int64_t> fold_cast(MathOp op, DType from, DType to, int64_t value) {
  if (is_float(from)) {
    if (!is_float(to)) return std::nullopt;
    return encode_float(decode_float(value, from), to);
  }
  if (op == MathOp::CastU && value < 0) return std::nullopt;
  return is_float(to) ? encode_float(static_cast<float>(value), to) : value;
}

std::optional<int64_t> fold_integers(MathOp op, int64_t a, int64_t b) {
  const auto ua = static_cast<uint64_t>(a);
  const auto ub = static_cast<uint64_t>(b);
  switch (op) {
    case MathOp::Add:
    case MathOp::Offset: return ua + ub;
    case MathOp::Sub: return ua - ub;
    case MathOp::Mul: return ua * ub;
    case MathOp::DivS: return b > 0 ? std::optional(a / b) : std::nullopt;
    case MathOp::RemS: return b > 0 ? std::optional(a % b) : std::nullopt;
    case MathOp::Min: return std::min(a, b);
    case MathOp::Max: return std::max(a, b);
    case MathOp::And: return a & b;
    case MathOp::Or: return a | b;
    case MathOp::Xor: return a ^ b;
    case MathOp::Eq: return a == b;
    case MathOp::Ne: return a != b;
    case MathOp::Lt: return a < b;
    case MathOp::Le: return a <= b;
    case MathOp::Gt: return a > b;
    case MathOp::Ge: return a >= b;
    default: return std::nullopt;
  }
}

}  // namespace

std::optional<int64_t> fold(MathOp op, DType from, DType to, std::span<const int64_t> operands) {
  if (is_cast(op)) return fold_cast(op, from, to, operands[0]);
  if (is_float(from) || operands.size() != 2) return std::nullopt;
  return fold_integers(op, operands[0], operands[1]);
}

}  // namespace piton::tile
