// Turns a traced SWFT stage into a program at the buffer level, which the shared passes finish.
//
//     v1:UB = load v0; v2:UB = math v1 "exp"   =>   declare b0; b0 = load GM[x]; b1 = exp b0
#pragma once

#include "frontend/swft/stage.h"
#include "ir/buffer/program.h"
#include "target/chip.h"

namespace piton::swft {

// With `shares_cores`, each core loops over its blocks, as SWFT's launch of 8 cores does.
// The stage is verified first.
buffer::Program lower(const Stage& stage, const Chip& chip, bool shares_cores);

}  // namespace piton::swft
