// A chip, as the compiler and the simulator see it. Every figure comes from a chip file;
// docs/reference/chips.md describes them.
#pragma once

#include <array>
#include <map>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "support/dtype.h"
#include "support/shape.h"
#include "support/source.h"
#include "target/hardware.h"

namespace piton {

// A chip file, flattened: "routes.GM.UB.start_cycles" -> 192.
struct Figures {
  std::map<std::string, std::variant<double, std::string>, std::less<>> values;
  std::set<std::string, std::less<>> unmeasured;  // the keys that no measurement backs
};

struct CoreKind {
  std::string name;
  std::vector<Pipe> pipes;
  int per_group;  // an AI Core of the 910B is a group of one Cube core and two Vector cores
};

struct Memory {
  int64_t bytes = 0;
  int64_t alignment = 1;
};

// How data gets from one memory to another.
struct Route {
  std::string key;
  Unit unit;
  double start_cycles;
  double bytes_per_cycle;
  double miss_bytes_per_cycle;        // for the part of a GM read that L2 lacks
  double misaligned_bytes_per_cycle;  // for rows that do not start on a block of GM
  double burst_cycles;                // the least that one contiguous run takes
  bool measured;
};

// An instruction takes `fixed_cycles + cycles_per_unit * units`, in repeats, fractals or elements.
struct Cost {
  double fixed_cycles;
  double cycles_per_unit;
  bool measured;
};

// Where releases of the real compiler differ in ways that measurements show.
struct CompilerRelease {
  bool tests_nan;       // in `tl.maximum` and `tl.minimum`
  bool padding_stalls;  // a load that may need padding waits for Vector even if it needs none
};

class Chip {
 public:
  // Throws Fault::Invalid for a figure that is missing or makes no sense.
  Chip(std::string name, Figures figures);

  const Route& route(Space from, Space to, Loc loc) const;
  bool has_cost(std::string_view instruction) const;
  // An instruction without a cost is an error.
  Cost cost(std::string_view instruction, Loc loc) const;
  // The unit of the first kind of core that has this pipe.
  Unit unit_of(Pipe pipe) const;
  const Memory& memory(Space space) const { return memories_[index_of(space)]; }
  std::string unit_name(Unit unit) const;

  std::string name;
  double mhz;
  int groups;
  std::vector<CoreKind> cores;
  CompilerRelease compiler;

  int64_t block_bytes;   // the unit of UB addresses
  int64_t repeat_bytes;  // what a Vector instruction reads of an operand at once
  int64_t max_repeats;
  int64_t fractal_rows;
  int64_t fractal_row_bytes;
  int64_t max_blocks;

  int64_t l2_bytes;
  int64_t l2_line_bytes;
  int64_t request_bytes;  // the least that a GM access moves
  double l2_bytes_per_cycle;
  double hbm_bytes_per_cycle;
  double hbm_latency_cycles;   // on top of L2's
  double hbm_turnaround;       // the extra time that an even mix of reads and writes takes
  double same_request_cycles;  // between two short rows of a transfer that fall in one request

  int64_t scalar_cache_bytes;
  int64_t scalar_line_bytes;
  int queue_depth;
  double issue_cycles;           // Scalar time to hand one instruction to a pipe
  double transfer_issue_cycles;  // the same for a DMA, with its descriptor
  double overlap_cycles;         // what is left of an instruction's fixed cost when it overlaps
  double dependent_cycles;       // between two Vector instructions that depend on each other
  double flag_cycles;
  double cross_core_flag_cycles;
  double launch_cycles;
  double dispatch_cycles;  // to serve one core one cache line of the kernel's arguments
  double prologue_cycles;
  int64_t hidden_argument_bytes;  // what the launcher adds to the kernel's own arguments
  double cube_sustained;          // the share of its clock that the Cube keeps under load

 private:
  double number(std::string_view key, bool may_be_zero = false) const;
  int64_t count(std::string_view key, int64_t most) const;
  int64_t power_of_two(std::string_view key) const;
  std::vector<std::string> words(std::string_view key) const;
  bool is_measured(const std::string& prefix) const;
  void read_cores();
  void read_routes();

  Figures figures_;
  std::array<Memory, kSpaces.size()> memories_;
  std::map<std::pair<Space, Space>, Route> routes_;
};

// The bytes of a matrix, or a batch of them, padded to whole fractals. Their rows run along the
// last axis, or with `by_columns` along the one before it.
int64_t fractal_bytes(const Chip& chip, DType dtype, Shape shape, bool by_columns = false);

}  // namespace piton
