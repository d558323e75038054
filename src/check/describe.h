// The `Describer` turns the checker's findings into messages for the user.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "check/core_races.h"
#include "check/track_undefined.h"
#include "execute/machine.h"
#include "support/error.h"

namespace piton::check {

// For each argument, this gives the address and the size in bytes of the memory that it may access.
// A span can be smaller than the storage, as when the argument is a view.
using Spans = std::map<ParamId, std::pair<int64_t, int64_t>>;

struct ProgramAccess {
  int64_t block;
  const buffer::Instr* instr;
};

struct Describer {
  std::string program_name(int64_t block) const;
  // Names the element at an address, such as "x[3]".
  std::string element(ParamId origin, int64_t address, int64_t bytes) const;
  // Describes where an undefined value came from. If that is unwritten memory, `address` is the
  // first unwritten address that the load read.
  std::string source(const Site& site, int64_t address) const;
  // Describes how an undefined value was used. `from` is the line that the error is reported at.
  std::string sink(const Site& site, Loc from, int64_t address) const;
  // These build the error for a race between two programs, and for one within a program.
  Error race(int64_t address, ProgramAccess one, ProgramAccess other) const;
  Error race(int64_t block, const CoreRace& race) const;

  const buffer::Program& program;
  Spans spans;
  execute::Grid grid = {};
  IdVector<ParamId, int64_t> args = {};
  std::vector<int64_t> storages = {};  // the host addresses of the storages, in ascending order
};

}  // namespace piton::check
