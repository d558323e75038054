// One call of a SWFT kernel, as its tracer records it (python/piton/frontends/swft).
//
// The tracer has checked the language's rules and made each composite op from the few below. Values
// are not SSA: an op writes into a value or into a view of one, and a loop reads what it left.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "support/shape.h"
#include "support/source.h"
#include "target/hardware.h"

namespace piton::swft {

using ValueId = int;

struct Value {
  std::string dtype;           // by SWFT's name
  std::optional<Space> space;  // absent for a scalar
  Shape shape;                 // logical, and what one block sees
  bool is_nz = false;
  std::optional<double> constant;
};

// lower.cpp has the table of ops, with their operands.
struct Op {
  std::string name;
  std::vector<ValueId> values;  // the one that it writes or makes comes first
  std::vector<int64_t> attrs;
  std::string text;
  Loc loc;
};

struct Param {
  std::string name;
  ValueId value;
  bool is_split;  // each block has its own `value`, one after another
};

struct Stage {
  std::string name;
  Loc loc;
  int64_t blocks;
  std::vector<Param> params;
  std::vector<Value> values;
  std::vector<Op> ops;
};

std::string print(const Stage& stage);

}  // namespace piton::swft
