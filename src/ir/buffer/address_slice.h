// Finds the instructions that steer a program: those whose values reach an address, a mask or a
// branch. They alone decide its trace, so the rest can be left out when only its time is wanted.
// What the checker watches counts as steering too.
//
//   rows = load index_ptr        steers: it feeds the next load's addresses
//   x    = load table[rows]      only its footprint is needed
//   y    = exp x                 not needed
#pragma once

#include <set>
#include <vector>

#include "ir/buffer/program.h"

namespace piton::buffer {

// Pointer parameters, by index. kNone stands for addresses whose origin is unknown.
using Origins = std::set<int>;

struct Steering {
  std::vector<bool> needed;  // for each instruction, whether its values must be computed
  Origins touched;           // the GM that those instructions read or write
};

// `observed` is the GM whose new contents are needed too, because the launch reads them back.
Steering find_steering(const Program& program, const Origins& observed = {});

// What a run with values does to the world outside it.
struct Effects {
  Origins reads;  // without those that only merge a masked store
  Origins writes;
  bool reports = false;  // it prints or asserts
};

Effects effects_of(const Program& program);

}  // namespace piton::buffer
