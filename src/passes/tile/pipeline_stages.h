// Overlaps Cube and Vector in a loop that passes tiles between them. It takes the loop in groups of
// `depth` iterations and runs each stage over the whole group, so that what crosses stages, the
// workspace included, exists `depth` times.
//
//     for i { C1(i); V1(i); C2(i) }   =>   for i by 2 { C1(i); C1(i+1); V1(i); V1(i+1); C2(i);
//     C2(i+1) }
//
// The last few iterations run as written. A loop is left alone if an inner loop or branch mixes
// both kinds of work, if a carried value ties a stage to a later one, or if it may read what it
// writes.
#pragma once

#include "ir/tile/ir.h"

namespace piton::passes {

tile::Function pipeline_stages(const tile::Function& function, int depth);

}  // namespace piton::passes
