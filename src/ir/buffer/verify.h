// The verifier of the buffer IR. It runs on every program that is read or lowered, and after every
// buffer pass. The passes, the executor and the simulator rely on what it checks.
//
// At every stage:
//  - an instruction has the operands and attributes that its row in opcode.h gives, with fitting
//    shapes and types, in the memories that it works on;
//  - a view lies inside its buffer, unless a register moves it, which is checked at run time;
//  - nothing writes a constant, a parameter or another register that a block starts with;
//  - the markers of loops and branches pair up;
//  - a flag joins pipes that the chip has. Within one core, each block sets a flag as often as it
//    waits for it, and the count stays between 0 and kMaxFlagCount. An imported program need not
//    balance its flags in each block, so the simulator and the hazard finder count them instead.
// From Stage::Pipes on, each instruction is on a pipe that can run it. Before that, none has one.
// From Stage::Cores on, each instruction has cores, which also run the loops and branches around
// it and compute the registers that it reads.
// From Stage::Addresses on, each buffer in use has an aligned address inside its memory for each
// copy. Before that, none has one.
//
// The verifier does not check that the flags order all accesses. check/hazards.h does that.
#pragma once

#include "ir/buffer/program.h"
#include "support/error.h"
#include "target/chip.h"

namespace piton::buffer {

// The number of sets that a flag within one core can hold before a wait takes one.
inline constexpr int kMaxFlagCount = 4;

// The error that the verifier throws. It names what is at fault, so that the parser can give a
// line.
class InvalidProgram : public Error {
 public:
  // At most one member is set. If none is, the fault is in the program's header.
  struct Culprit {
    std::optional<int> instr = {};
    BufferId buffer = {};
    FlagId flag = {};
  };

  InvalidProgram(Loc loc, const std::string& complaint, Culprit culprit)
      : Error(Fault::Invalid, loc, "invalid buffer IR: " + complaint), culprit(culprit) {}

  Culprit culprit;
};

// Checks the invariants of the stage that the program is at.
void verify(const Program& program, const Chip& chip);

}  // namespace piton::buffer
