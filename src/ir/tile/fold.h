// Constant folding, for the ops that addresses and bounds are made of.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "ir/math_op.h"

namespace piton::tile {

// Returns the bits of the op's result, or nothing if the op is not one that is folded.
std::optional<int64_t> fold(MathOp op, DType from, DType to, std::span<const int64_t> operands);

}  // namespace piton::tile
