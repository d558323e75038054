// `perturb_rounding` makes a copy of a kernel that rounds differently, as in Monte Carlo
// arithmetic. The distance between the two kernels' outputs estimates their rounding noise.
//
//   y = add a, b     =>     y = flip_last_bit(add a, b)
//
// Whether the last bit flips depends on the bits beside it, so zeros, infinities and small whole
// numbers stay as they are, and equal values stay equal.
#pragma once

#include "ir/tile/ir.h"

namespace piton::equivalence {

// There are this many different perturbations. Each flips the last bit of about half the values.
inline constexpr int kRoundingSamples = 3;

tile::Function perturb_rounding(const tile::Function& function, int sample);

}  // namespace piton::equivalence
