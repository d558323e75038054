// Adds the time of the work that the real compiler puts around a transfer, and that computes no
// value here.
//
//     b1 = load gm[%x + b0 * 4; 0 to %n]
//   becomes
//     work on Scalar, for every lane of b1
//     b1 = load gm[%x + b0 * 4; 0 to %n]
//
// The loop that gathers single elements visits the masked-off lanes too. It reads each index from
// UB, or else computes it again from its counters, with all its divisions. So a loop on Scalar that
// only makes indices, or a scatter's mask, takes no time of its own. Before a store to every
// other element, Vector interleaves the lanes. In a release that `shifts_stores_on_scalar`, Scalar
// copies a tile before a store whose rows may start inside a block.
#pragma once

#include "ir/buffer/program.h"
#include "target/chip.h"
#include "target/toolchain.h"

namespace piton::passes {

void add_hidden_work(buffer::Program& program, const Chip& chip, const Toolchain& toolchain);

}  // namespace piton::passes
