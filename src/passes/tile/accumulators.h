// Finds the values that can stay in L0C: the results of dots, and the values that loops and
// branches pass from one dot to the next. The Cube updates an accumulator in place, so a value in
// L0C can be passed on to only one user.
#pragma once

#include "ir/tile/ir.h"

namespace piton::passes {

struct Accumulators {
  tile::ValueMap<bool> in_l0c;
  tile::ValueMap<bool> handed_on;  // a dot, a loop or a branch takes it over in L0C
};

Accumulators find_accumulators(const tile::Function& function);

// Returns whether the Cube can start a sum from this value without Vector: it is zero, or a bias.
bool starts_accumulator(const tile::Function& function, tile::Value value);

}  // namespace piton::passes
