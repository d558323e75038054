// Turns loads, stores and atomics on tiles of addresses into DMA descriptors.
//
//     load (x + 4 * (start + iota)), (start + iota < n)   =>   dma_load x + 4 * start, by 4, 0 : n
//     - start
//
// What is not affine stays a tile, and the chip loops over it. A mask that is not a box costs a
// select, and for a store a read of what is there. The tiles of addresses are left for dead.
//
// With `as_vendor`, exactly those masks are boxes that the real front end takes for boxes, an
// atomic with a discrete or a scalar mask has no bounds, and a masked load of a scalar has no
// branch around it.
#pragma once

#include "ir/tile/ir.h"

namespace piton::passes {

tile::Function analyze_access(const tile::Function& function, bool as_vendor);

}  // namespace piton::passes
