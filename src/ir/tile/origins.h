#pragma once

#include "ir/tile/ir.h"

namespace piton::tile {

inline constexpr int kUnknownOrigin = -1;

// For each address or tile of addresses, the index of the pointer parameter that it derives from.
ValueMap<int> pointer_origins(const Function& function);

inline bool may_alias(int origin, int other) {
  return origin == other || origin == kUnknownOrigin || other == kUnknownOrigin;
}

}  // namespace piton::tile
