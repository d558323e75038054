// Finds the values that live in L0C: results of dots, and what loops and branches pass from one
// dot to the next. An accumulator is updated in place, so each may be handed on only once.
#pragma once

#include "ir/tile/ir.h"

namespace piton::passes {

struct Accumulators {
  tile::ValueMap<bool> in_l0c;
  tile::ValueMap<bool> handed_on;  // to a dot, a loop or a branch that keeps it in L0C
};

Accumulators find_accumulators(const tile::Function& function);

// Whether the Cube can start from this value with no help from Vector: zero, or a bias.
bool starts_accumulator(const tile::Function& function, tile::Value value);

}  // namespace piton::passes
