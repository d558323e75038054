// These helpers describe a step of a timed program. The files of simulate/explain share them.
#pragma once

#include <optional>

#include "simulate/explain/explain.h"

namespace piton::simulate {

// Returns the reason for a wait that the attribution has charged to `step`.
Reason reason_for(const TimedProgram& timed, const TimedCore& code, size_t step, int cause);

// Returns the instruction that represents a phase of a step in reports. For `Issue` that is the one
// with the most Scalar time, and otherwise the step's last. Returns null for the prologue.
const buffer::Instr* instr_of(const TimedCore& code, size_t step, Phase phase);
// Returns the Scalar cycles that one instruction of a step takes each time that it runs.
double scalar_cycles(const TimedCore& code, size_t step, size_t part);
// Returns the name of an instruction in reports, such as "load GM->UB".
std::string name_of(const buffer::Program& program, const buffer::Instr& instr);
// Returns the source and the destination of an instruction that moves a tile between memories.
std::optional<std::pair<Space, Space>> route_of(const buffer::Program& program,
                                                const buffer::Instr& instr);
const TimedCore& code_of_kind(const TimedProgram& timed, int kind);

}  // namespace piton::simulate
