// Lowers each grid barrier to flags within a block, and a counter in GM across blocks. Only the
// Vector cores count themselves, so a Cube core signals its Vector cores first and waits for them
// after.
//
//     grid_barrier{scope=all}
//   becomes
//     a flag from Cube to Vector
//     ticket = atomic add of 1 to the counter
//     spin until the counter reaches the next multiple of the number of cores above the ticket
//     a flag from Vector to Cube
//
// The chip has hardware for this whose cost is not published, so launches list it as uncalibrated.
// The pass is called `lower-meetings`.
#pragma once

#include "ir/tile/ir.h"

namespace piton::passes {

tile::Function lower_grid_barriers(const tile::Function& function, int vector_cores_per_block);

}  // namespace piton::passes
