// Doubles each buffer that a loop fills from GM or empties to it, so that one iteration's transfer
// overlaps another's work. A buffer outside all loops, or carried across iterations, stays single.
//
//     loop { b0 = load; ... }   =>   loop { rotate b0; b0 = load; ... }
#pragma once

#include "compile/options.h"
#include "program/program.h"

namespace piton::compile {

void multibuffer(program::Program& program, const Options& options);

}  // namespace piton::compile
