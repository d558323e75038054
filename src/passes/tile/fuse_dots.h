// Folds additions into dots, since the Cube can start its sum from a given value.
//
//     x + dot(a, b, 0)
//   becomes
//     dot(a, b, x)
//
//     (for acc = 0 { acc = dot(a, b, acc) }) + row
//   becomes
//     for acc = row { acc = dot(a, b, acc) }
//
// As in the real compiler, the second needs the row to be loaded before the loop. The pass also
// turns a batched dot whose result does not fit L0C into a loop over the batch.
#pragma once

#include "ir/tile/ir.h"
#include "target/chip.h"

namespace piton::passes {

tile::Function fuse_dots(const tile::Function& function, const Chip& chip);

// Returns the loaded row that `value` repeats down a matrix, if it is such a bias. The Cube reads a
// bias from its bias table.
tile::Value bias_row(const tile::Function& function, tile::Value value);

}  // namespace piton::passes
