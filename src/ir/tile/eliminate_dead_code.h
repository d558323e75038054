// Drops ops whose results nothing needs, and values that loops and branches carry for nothing.
// What the function itself yields is kept.
#pragma once

#include "ir/tile/ir.h"

namespace piton::tile {

Function eliminate_dead_code(const Function& function);

}  // namespace piton::tile
