// Drops ops whose results nothing needs, and values that loops and branches carry for nothing.
// What the function itself yields is kept.
#pragma once

#include "ir/ir.h"

namespace piton::ir {

Function eliminate_dead_code(const Function& function);

}  // namespace piton::ir
