// Orders every two accesses to the same memory of which one writes: with a flag between two pipes
// or two cores, and with a barrier within one pipe. An order that others already imply is left out.
//
//     b0 = load; b1 = exp b0   =>   b0 = load; set_flag mte2->vector; wait_flag; b1 = exp b0
//
// A flag's set and wait stand in the same block, around the loops and branches that hold the two
// accesses, so they always pair up. For an access that must wait for an earlier iteration, the wait
// comes first and the flag is preset: once, or once for each copy of a multibuffered buffer.
#pragma once

#include "ir/buffer/program.h"
#include "passes/options.h"

namespace piton::passes {

void insert_sync(buffer::Program& program, const Options& options);

}  // namespace piton::passes
