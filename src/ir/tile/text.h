// The text form of the tile IR:
//
//     func "double"(%0 "x" ptr: i64) @"k.py":3 {
//       %1 = iota : i32[8] @4
//       %2 = math{add} %1, %1 : i32[8] @4
//     }
//
// A line names its file only where it differs from the function's, and may be left out.
#pragma once

#include <string>
#include <string_view>

#include "ir/tile/ir.h"

namespace piton::tile {

std::string print(const Type& type);
std::string print(const Function& function);
// Reads the attributes of an op other than `const`, such as "{add, axis=0}".
Attrs parse_attrs(Scanner& in, Opcode opcode);
// The result is verified.
Function parse(std::string_view text);

}  // namespace piton::tile
