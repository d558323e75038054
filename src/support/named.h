// Look-up in the constant tables that describe an enum, one row per enumerator.
#pragma once

#include <cstddef>
#include <iterator>
#include <optional>
#include <string_view>

namespace piton {

template <class Enum, class Table>
constexpr std::optional<Enum> find_named(const Table& table, std::string_view name) {
  for (size_t i = 0; i < std::size(table); ++i) {
    if (table[i].name == name) return static_cast<Enum>(i);
  }
  return std::nullopt;
}

template <class Enum>
constexpr size_t index_of(Enum value) {
  return static_cast<size_t>(value);
}

}  // namespace piton
