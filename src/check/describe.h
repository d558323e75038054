// Puts the checker's findings into words.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "check/core_races.h"
#include "check/track_undefined.h"
#include "execute/machine.h"
#include "support/error.h"

namespace piton::check {

// For each argument, an address and how many bytes it may reach, however far its storage goes on.
using Spans = std::map<ParamId, std::pair<int64_t, int64_t>>;

struct ProgramAccess {
  int64_t block;
  const buffer::Instr* instr;
};

struct Describer {
  std::string program_name(int64_t block) const;
  // Such as "x[3]".
  std::string element(ParamId origin, int64_t address, int64_t bytes) const;
  // `address` is the first unwritten one that a load has read, if that is the source.
  std::string source(const Site& site, int64_t address) const;
  std::string sink(const Site& site, Loc from, int64_t address) const;
  Error race(int64_t address, ProgramAccess one, ProgramAccess other) const;
  Error race(int64_t block, const CoreRace& race) const;

  const buffer::Program& program;
  Spans spans;
  execute::Grid grid = {};
  IdVector<ParamId, int64_t> args = {};
  std::vector<int64_t> storages = {};  // their addresses, in order
};

}  // namespace piton::check
