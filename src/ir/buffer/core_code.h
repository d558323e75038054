// The part of a program that one kind of core runs, as the executor and the simulator step it.
#pragma once

#include <vector>

#include "ir/buffer/program.h"

namespace piton::buffer {

// The three vectors run in parallel, with one entry for each of the core's instructions.
struct CoreCode {
  static constexpr int kNoTarget = -1;

  std::vector<const Instr*> instrs;
  // An `if` jumps to its target when it is false, an `else` always, an `end_loop` when it is true.
  std::vector<int> targets;
  // A loop's end or a transfer polls if it takes part in waiting for another block.
  std::vector<bool> polls;
};

CoreCode code_of(const Program& program, int core);

}  // namespace piton::buffer
