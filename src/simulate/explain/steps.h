// What the parts of `explain` need to know about a step.
#pragma once

#include <optional>

#include "simulate/explain/explain.h"

namespace piton::simulate {

// `step` is the one that the attribution blames.
Reason reason_for(const TimedProgram& timed, const TimedCore& code, size_t step, int cause);

// The instruction that a step is named after: its own, or else Scalar's costliest. A prologue has
// none.
const buffer::Instr* instr_of(const TimedCore& code, size_t step, Phase phase);
// Scalar's cycles for one run of one of a step's parts.
double scalar_cycles(const TimedCore& code, size_t step, size_t part);
std::string name_of(const buffer::Program& program, const buffer::Instr& instr);
// Where an instruction moves a tile from and to, if it is a move between two memories.
std::optional<std::pair<Space, Space>> route_of(const buffer::Program& program,
                                                const buffer::Instr& instr);
const TimedCore& code_of_kind(const TimedProgram& timed, int kind);

}  // namespace piton::simulate
