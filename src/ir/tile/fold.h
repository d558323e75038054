#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "ir/math_op.h"

namespace piton::tile {

// The value of an op on constants, for the ops that addresses and bounds are made of.
std::optional<int64_t> fold(MathOp op, DType from, DType to, std::span<const int64_t> operands);

}  // namespace piton::tile
