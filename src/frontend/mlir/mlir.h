// Reads MLIR's generic form into a syntax tree. It knows no op, type or attribute: those stay text,
// which points into the input.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "support/source.h"

namespace piton::mlir {

using Names = std::vector<std::string_view>;

struct Operation;

struct Block {
  std::string_view label;
  Names args;
  Names arg_types;
  Names arg_locs;
  std::vector<Operation> ops;
};

using Region = std::vector<Block>;

struct Operation {
  std::string_view what;  // names the text in errors
  std::string name;
  std::vector<std::string> results;  // "x", or "x#0", "x#1", ... as the uses spell them
  std::vector<std::string> operands;
  Names successors;
  std::map<std::string_view, std::string_view> attrs;
  std::vector<Region> regions;
  Names operand_types;
  Names result_types;
  std::string_view loc;

  bool has(std::string_view attr) const { return attrs.contains(attr); }
  std::string_view attr(std::string_view attr) const;
  int64_t integer(std::string_view attr) const;
  std::vector<int64_t> integers(std::string_view attr) const;
  // Returns an attribute that is a string, or the name of a symbol.
  std::string string(std::string_view attr) const;
};

struct Module {
  Operation root;
  // This holds what is inside `loc(...)` for a location, and the whole of any other attribute.
  std::map<std::string_view, std::string_view> aliases;

  // Returns the innermost file and line of a location. The file is empty if it has none.
  Loc resolve(std::string_view loc) const;
  // Returns the name of the variable that a location belongs to, or an empty string.
  std::string variable_at(std::string_view loc) const;
};

// `what` names the text in errors, and must outlive the module.
Module read(std::string_view text, std::string_view what);

}  // namespace piton::mlir
