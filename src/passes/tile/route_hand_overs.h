// This pass sends a hand-over straight to the memory that needs it, if the chip has a route there.
// The earlier passes put every hand-over in the workspace, which is the only way on a 910B.
// With a route from L0C to UB:
//
//     w = move c to workspace
//     s = move w to UB            =>   s = move c to UB
//
// A tile that goes to UB is written to the UB of every Vector core that the kernel uses. If each
// core needs only its own part of the tile, the move gets a `split_axis`, and each receives only
// that part. A tile that is needed both in UB and in L1 stays in the workspace.
#pragma once

#include "ir/tile/ir.h"
#include "target/chip.h"

namespace piton::passes {

// Returns whether the chip has separate Cube and Vector cores, and a route that a hand-over can
// take.
bool has_hand_over_routes(const Chip& chip);

tile::Function route_hand_overs(const tile::Function& function, const Chip& chip);

}  // namespace piton::passes
