// Turns each `meet`, a barrier among cores, into flags within a block and a count across blocks:
//
//     meet {all}     set_flag cube; wait_flag cube      the Vector cores speak for their Cube
//                    %t = dma_atomic add %counter, 1
//                    loop { } while (dma_load %counter) < the next multiple of the cores above %t
//                    set_flag vector; wait_flag vector
//
// The chip has hardware for this whose cost is not published, so launches name it as uncalibrated.
#pragma once

#include "ir/tile/ir.h"

namespace piton::passes {

// After the Vector work is split, since that decides how many cores arrive.
tile::Function lower_grid_barriers(const tile::Function& function, int vector_cores_per_block);

}  // namespace piton::passes
