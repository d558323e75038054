// Removes the ops whose results nothing needs, and the values that loops and branches carry without
// need. The values that the function itself yields are kept.
#pragma once

#include "ir/tile/ir.h"

namespace piton::tile {

Function eliminate_dead_code(const Function& function);

}  // namespace piton::tile
