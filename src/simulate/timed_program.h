// A program priced by a chip: what the simulator walks.
#pragma once

#include <string>
#include <vector>

#include "ir/buffer/program.h"
#include "target/chip.h"

namespace piton::simulate {

// An instruction holds its pipe for `occupancy`, and its result is ready `latency` later. So
// independent instructions overlap, and a flag or a barrier exposes the latency.
struct TimedStep {
  enum Kind : uint8_t { Scalar, Work, Transfer, Set, Wait, Barrier, Branch, Repeat, Jump, End };

  Kind kind = End;
  Pipe pipe = Pipe::Scalar;
  bool writes = false;
  bool polls = false;
  int target = 0;     // a step, or a flag
  double scalar = 0;  // Scalar time first, with that of the scalar instructions just before
  double occupancy = 0;
  double latency = 0;
  double per_piece = 0;  // Scalar time for each piece of a transfer
  double per_miss = 0;   // and for each line that Scalar's data cache lacks
  const Route* route = nullptr;
  int64_t short_row_bytes = 0;   // of a tile whose rows are each less than a block of UB
  bool skips_odd_lanes = false;  // a load of every other element, which moves all of them
};

// What one execution of a step counts towards.
struct StepFacts {
  enum class Traffic : uint8_t { None, Read, Write, Update, Workspace };

  // An instruction of the step, and how much of the step's Scalar time comes before its own.
  struct Part {
    const buffer::Instr* instr;
    double scalar_before;
  };

  Loc loc = {};
  std::vector<Part> parts = {};
  Traffic traffic = Traffic::None;
  int64_t cube_flops = 0;
  int64_t vector_flops = 0;
  std::vector<std::string> uncalibrated = {};
};

struct TimedCore {
  int kind;
  int instances;
  std::vector<TimedStep> steps = {};
  std::vector<StepFacts> facts = {};
};

struct TimedProgram {
  // Both must outlive it. Throws if the chip has no cost for some instruction.
  TimedProgram(const buffer::Program& program, const Chip& chip);

  const buffer::Program& program;
  const Chip& chip;
  std::vector<TimedCore> cores;  // the kinds that the program uses
  // Every core reads the arguments anew for each block. All read the same address, so they are
  // served one line at a time, and blocks start no closer together than this.
  double dispatch_cycles = 0;
};

}  // namespace piton::simulate
