// Keeps the two Vector cores of a split kernel in the source's order.
//
// `split-subtiles` gives each core half of every tile, as the real compiler does, and no flag
// orders one core with the other. Whether their accesses meet can depend on strides and indices
// that are known only at run time. So the host makes them take turns at each access to a tensor
// that they store to: core 0 moves its half, then core 1, and only then does either go on to the
// next access. The values are then those of the whole tiles. Simulated time does not change, and
// `--check` reports the accesses that would race on a chip.
#pragma once

#include <vector>

#include "ir/buffer/program.h"

namespace piton::execute {

// For each instruction of one kind of core, whether it has to wait for its turn.
std::vector<bool> find_turns(const buffer::Program& program, const buffer::CoreCode& code,
                             int kind);

}  // namespace piton::execute
