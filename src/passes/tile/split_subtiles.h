// Shares the Vector work of a mixed kernel between the two Vector cores of an AI Core. Each store
// and each hand-over is halved along an axis that no reduction crosses, and the cut is carried back
// through what produces it. If any cannot be halved, nothing is, and Vector core 0 works alone.
//
//     y = exp (move w); dma_store y   =>   y = exp (move (slice w, sub_core * 64)); dma_store y,
//     its rows
//
// Nothing orders the two cores. The real compiler splits whether or not they meet in GM, and so
// does this pass with `as_vendor`. Otherwise it leaves a kernel whole if two different accesses may
// meet. Where only run-time addresses can tell, as for the trips of one store, the executor keeps
// the source's order (execute/turns.h).
#pragma once

#include "ir/tile/ir.h"

namespace piton::passes {

tile::Function split_subtiles(const tile::Function& function, bool as_vendor);

// Whether the real compiler can carry a cut through every op of a kernel. AscendNPU-IR 1.1.0 leaves
// one whole that has a scan, an index reduction, a slice, a gather, a scatter or an atomic; or in
// which Vector loads a tile with a strided last axis, or reduces a product to one element.
bool vendor_can_split(const tile::Function& function);

}  // namespace piton::passes
