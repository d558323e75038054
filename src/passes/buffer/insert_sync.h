// Orders every two accesses to the same memory of which at least one writes. It uses a flag between
// two pipes or two cores, and a barrier within one pipe. It leaves out what others already imply.
//
//     b0 = load
//     b1 = exp b0
//   becomes
//     b0 = load
//     set_flag mte2->vector
//     wait_flag mte2->vector
//     b1 = exp b0
//
// A flag's set and wait are in the same block, outside any loops and branches that hold only one of
// the two accesses, so they always pair up. If an access must wait for an earlier iteration, the
// wait comes first in the block, and the flag starts at 1, or at 2 for a multibuffered buffer.
#pragma once

#include "ir/buffer/program.h"
#include "passes/options.h"

namespace piton::passes {

void insert_sync(buffer::Program& program, const Options& options);

}  // namespace piton::passes
