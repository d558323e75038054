// Finds the pointer parameter that each address derives from, which is called its origin.
#pragma once

#include "ir/tile/ir.h"

namespace piton::tile {

// Returns the origin of each address or tile of addresses. Other values have none, and neither has
// an address that may derive from several parameters.
ValueMap<ParamId> pointer_origins(const Function& function);

}  // namespace piton::tile
