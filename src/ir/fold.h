#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "base/math_op.h"

namespace piton::ir {

// The value of an op on constants, for the ops that addresses and bounds are made of.
std::optional<int64_t> fold(MathOp op, DType from, DType to, std::span<const int64_t> operands);

}  // namespace piton::ir
