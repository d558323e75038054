// The stages that a function goes through, and the check that it is at one. A pass may assume that
// its input has no op from an earlier or a later stage.
#pragma once

#include "ir/tile/ir.h"

namespace piton::tile {

enum class Stage : uint8_t {
  Source,  // as a front end gives it: accesses take tiles of addresses, and all tiles are in UB
  Dmas,    // each access is a `dma_load`, a `dma_store` or a `dma_atomic`
  Placed,  // each tile is in the memory that its ops work on, and `move` takes it to another
};
constexpr auto names_of(Stage /*tag*/) { return name_table("source", "dmas", "placed"); }

// Throws InvalidFunction for the first op that does not belong at this stage. The function must
// have passed `verify`.
void verify_stage(const Function& function, Stage stage);

}  // namespace piton::tile
