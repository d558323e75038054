// Makes a copy of a kernel that rounds differently, as in Monte Carlo arithmetic. The distance
// between the two kernels' outputs estimates the rounding noise in them.
//
//   y = add a, b     =>     y = flip_last_bit(add a, b)
//
// Whether the last bit flips depends on the bits beside it, so zeros, infinities and small whole
// numbers stay as they are, and equal values stay equal.
#pragma once

#include "ir/tile/ir.h"

namespace piton::equivalence {

// Each of so many samples flips the last bit of another half of the values.
inline constexpr int kRoundingSamples = 3;

tile::Function perturb_rounding(const tile::Function& function, int sample);

}  // namespace piton::equivalence
