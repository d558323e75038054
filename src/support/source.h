#pragma once

#include <string_view>

namespace piton {

// A line of the user's source. Every op and instruction keeps one.
struct Loc {
  std::string_view file;  // interned, so a Loc is cheap to copy and never dangles
  int line = 0;

  static Loc at(std::string_view file, int line);
  bool operator==(const Loc&) const = default;
};

}  // namespace piton
