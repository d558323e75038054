// Turns Triton's IR, as its front end leaves it and in MLIR's generic form, into the tile IR.
// Calls are inlined, early returns become branches, and block pointers become plain arithmetic.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/ir.h"

namespace piton::triton {

// Ops from files under one of the `library` folders take the line of the user's call to them.
// The result is verified.
ir::Function import_kernel(std::string_view text, const std::vector<std::string>& library);

}  // namespace piton::triton
