// Models how the real front end reads a `tl.reduce` over (value, index) pairs.
//
// It lists the combiner's <, > and == tests in the order of the text, and looks that list up in a
// table of argmax and argmin forms. It reads nothing else, so it can take a combiner for one that
// does the opposite.
#pragma once

#include <optional>

#include "ir/tile/ir.h"

namespace piton::triton {

struct Choice {
  bool is_max;
  bool takes_last;  // a tie goes to the last element, not the first
};

// Returns the reduction that the real front end takes the combiner for, or nothing if it refuses
// it.
std::optional<Choice> choice_by_form(const tile::Function& combiner);

// Returns the op that picks the value, if the combiner really makes this choice for all inputs.
std::optional<MathOp> op_if_it_chooses(const tile::Function& combiner, Choice choice);

}  // namespace piton::triton
