// This file is compiled once for each SIMD level, and defines that level's table of kernels. The
// macro PITON_LEVEL names the level.
#include "execute/simd/elementwise.h"
#include "execute/simd/matrices.h"
#include "execute/simd/reductions.h"

#define PITON_DEFINE_LEVEL(level)                                                                 \
  extern const Kernels kernels_##level{#level,    elementwise_kernel, reduce_kernel, scan_kernel, \
                                       copy_rows, multiply,           transpose};
#define PITON_EXPAND_LEVEL(level) PITON_DEFINE_LEVEL(level)

namespace piton::simd {

PITON_EXPAND_LEVEL(PITON_LEVEL)

}  // namespace piton::simd
