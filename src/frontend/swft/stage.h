// A stage is one call of a SWFT kernel, as the tracer in python/piton/frontends/swft records it.
//
// The tracer has checked the language's rules, and broken SWFT's ops down into a few basic ones.
// Values are not SSA: an op writes into a value or a view of one, and a later iteration sees that.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/buffer/attrs.h"
#include "support/shape.h"
#include "support/source.h"
#include "target/hardware.h"

namespace piton::swft {

using ValueId = int;

struct Value {
  std::string dtype;           // by SWFT's name
  std::optional<Space> space;  // absent for a scalar
  Shape shape;                 // as one block sees it, before INT4 is packed
  bool is_nz = false;
  std::optional<double> constant;
};

// The attributes of a stage's ops. The table of ops in verify.cpp says which op takes which.
struct Attrs {
  Shape order = {};  // for each axis of a permuted view, the axis of its source
  int64_t axis = 0;
  buffer::Rounding rounding = buffer::Rounding::Even;
  int64_t run_length = 0;    // the number of records in each sorted run
  int64_t repeats = 0;       // the number of merges that one op does
  bool stops_early = false;  // a merge ends as soon as one of its lists does
  bool fresh = false;        // the op starts a new value: the old contents of its target are dead
  bool relu = false;

  static constexpr std::tuple kFields{
      Field{"order", &Attrs::order},       Field{"axis", &Attrs::axis},
      Field{"rounding", &Attrs::rounding}, Field{"run_length", &Attrs::run_length},
      Field{"repeats", &Attrs::repeats},   Field{"stops_early", &Attrs::stops_early},
      Field{"fresh", &Attrs::fresh},       Field{"relu", &Attrs::relu},
  };
};

// lower.cpp has the table of ops, with their operands.
struct Op {
  std::string name;
  std::vector<ValueId> values;  // the result, or the value that it writes, comes first
  Attrs attrs;
  std::string text;
  Loc loc;
};

struct Param {
  std::string name;
  ValueId value;
  bool is_split;  // the tensor holds one `value` for each block, back to back
};

struct Stage {
  std::string name;
  Loc loc;
  int64_t blocks;
  std::vector<Param> params;
  std::vector<Value> values;
  std::vector<Op> ops;
};

// Reads the attributes of an op, if it has any, such as "{fresh, relu}" or "{axis=1}".
Attrs parse_attrs(Scanner& in, std::string_view op);

std::string print(const Stage& stage);

}  // namespace piton::swft
