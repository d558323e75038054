// Gives the Cube the additions that it can do itself, and the dots that it can hold.
//
//     x + dot(a, b, 0)                      =>  dot(a, b, x)
//     for (acc = 0) {acc = dot(..)} + row   =>  for (acc = row) {acc = dot(..)}
//
// The second needs the row to be loaded before the loop, as in the real compiler. A batched dot
// whose result does not fit L0C becomes a loop over the batch.
#pragma once

#include "ir/tile/ir.h"
#include "target/chip.h"

namespace piton::passes {

tile::Function fuse_dots(const tile::Function& function, const Chip& chip);

// The loaded row under `value`, if that is all it repeats down the rows of a matrix: such a bias
// enters through the bias table.
tile::Value bias_row(const tile::Function& function, tile::Value value);

}  // namespace piton::passes
