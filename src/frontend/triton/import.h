// Turns Triton's IR, as its front end leaves it and in MLIR's generic form, into the tile IR.
// Calls are inlined, early returns become branches, and block pointers become plain arithmetic.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/tile/ir.h"

namespace piton::triton {

// A warning for the author, that the real toolchain does not treat an op as Triton says.
struct Notice {
  Loc loc;
  std::string text;
};

// Ops from files under one of the `library` folders take the line of the user's call to them.
// The result is verified. Notices are added to `notices`, if that is given. `marks_outside` is for
// the checker: lanes that a block pointer moves outside its declared shape become undefined.
tile::Function import_kernel(std::string_view text, const std::vector<std::string>& library,
                             std::vector<Notice>* notices = nullptr, bool marks_outside = false);

}  // namespace piton::triton
