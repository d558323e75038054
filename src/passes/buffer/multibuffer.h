// Doubles each buffer that a loop fills from GM or empties to it, so that one iteration's transfer
// overlaps another's work. A buffer outside all loops, or carried across iterations, stays single.
//
//     loop { b0 = load; ... }   =>   loop { rotate b0; b0 = load; ... }
#pragma once

#include "ir/buffer/program.h"
#include "passes/options.h"

namespace piton::passes {

void multibuffer(buffer::Program& program, const Options& options);

}  // namespace piton::passes
