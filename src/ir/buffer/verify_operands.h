// The part of the verifier that looks at one instruction's operands and attributes.
#pragma once

#include "ir/buffer/program.h"

namespace piton::buffer {

// Throws InvalidProgram if the instruction at this position is malformed.
void verify_operands(const Program& program, int at);

}  // namespace piton::buffer
