// Cuts each stage of a pipelined loop into pieces that run one after another, so that its
// temporaries take less of UB, or its products less of L0C. A stage that cannot be cut stays whole.
//
//     y = exp (move w); move y   =>   for each half: y = exp (move (slice w)); insert y
#pragma once

#include "ir/tile/ir.h"

namespace piton::passes {

tile::Function cut_stages(const tile::Function& function, int vector_pieces, int cube_pieces);

}  // namespace piton::passes
