// Lowers a traced SWFT stage to the buffer IR, which the buffer passes then finish.
//
//     load v1:UB, v0:GM
//     math v2:UB, v1 "exp"
//   becomes
//     b0 = declare
//     b0 = load gm[x]
//     b1 = exp b0
#pragma once

#include "frontend/swft/stage.h"
#include "ir/buffer/program.h"
#include "target/chip.h"

namespace piton::swft {

// With `shares_cores`, each core loops over its blocks, as SWFT's launch of 8 cores does.
// The stage is verified first.
buffer::Program lower(const Stage& stage, const Chip& chip, bool shares_cores);

}  // namespace piton::swft
