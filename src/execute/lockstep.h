// Lockstep execution keeps the Vector cores of a split kernel in the source's order.
//
// The pass `split-subtiles` gives each core a part of every tile, as the real compiler does, and no
// flag orders one core with another. Whether their accesses overlap can depend on strides and
// indices that are known only at run time. So the executor runs the cores in lockstep at each
// access to a tensor that they store to: core 0 moves its part, then core 1, and so on, and only
// then does any go on to the next access. The values are thus the same as if the tiles were not
// split. Simulated time is not affected, and `--check` reports the accesses that would race on a
// chip.
#pragma once

#include <vector>

#include "ir/buffer/core_code.h"

namespace piton::execute {

// Returns, for each instruction of one kind of core, whether the cores must run it in lockstep.
std::vector<bool> find_lockstep_points(const buffer::Program& program, const buffer::CoreCode& code,
                                       int kind);

}  // namespace piton::execute
