// The text form of the tile IR, which docs/reference/ir.md describes:
//
//     func "double"(%0 "x" ptr: i64) @"k.py":3 {
//       %1 = iota : i32[8] @4
//       %2 = math{add} %1, %1 : i32[8] @4
//     }
#pragma once

#include <string>
#include <string_view>

#include "ir/tile/ir.h"

namespace piton::tile {

std::string print(const Type& type);
std::string print(const Function& function);

// Reads and verifies a function. An error names `file` and the line of the text.
Function parse(std::string_view text, std::string_view file = "tile IR");
// Reads the attributes of an op other than `const`, such as "{add, axis=0}".
Attrs parse_attrs(Scanner& in, Opcode opcode);

}  // namespace piton::tile
