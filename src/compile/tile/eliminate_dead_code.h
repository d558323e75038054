// Drops ops whose results nothing needs, and values that loops and branches carry for nothing.
#pragma once

#include "ir/ir.h"

namespace piton::compile {

ir::Function eliminate_dead_code(const ir::Function& function);

}  // namespace piton::compile
