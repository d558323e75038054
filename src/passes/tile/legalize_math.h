// Rewrites the Vector math that the real compiler does not run as written.
//
// The chip has no bf16 arithmetic, so a chain of bf16 ops is widened once and stays in fp32:
//
//     y = a * b + a
//   becomes
//     A = cast a to fp32
//     B = cast b to fp32
//     y = cast (A * B + A) to bf16
//
// As on the chip, the chain is rounded only where it ends. It continues through reductions and
// reshapes, but not into a scalar. An explicit cast to bf16 always rounds.
//
// Releases that do not test for NaN also run `minnum` and `maxnum` as plain `min` and `max`.
#pragma once

#include "ir/tile/ir.h"
#include "target/toolchain.h"

namespace piton::passes {

tile::Function legalize_math(const tile::Function& function, const Toolchain& toolchain);

}  // namespace piton::passes
