// Typed indices, and the tables that they index. The index of a buffer cannot be passed where the
// index of a register is expected.
#pragma once

#include <compare>
#include <cstdint>
#include <ranges>
#include <utility>
#include <vector>

namespace piton {

// An index into the table of one kind of thing, which `Tag` names. A default Id refers to nothing,
// and converts to false.
template <class Tag>
struct Id {
  constexpr Id() = default;
  template <std::integral Integer>
  constexpr explicit Id(Integer position) : index(static_cast<int>(position)) {}

  constexpr explicit operator bool() const { return index >= 0; }
  constexpr auto operator<=>(const Id&) const = default;

  int index = -1;
};

// A vector that only one kind of Id can index.
template <class Key, class T>
class IdVector : public std::vector<T> {
 public:
  using std::vector<T>::vector;

  decltype(auto) operator[](Key id) { return std::vector<T>::operator[](id.index); }
  decltype(auto) operator[](Key id) const { return std::vector<T>::operator[](id.index); }

  Key add(T item) {
    this->push_back(std::move(item));
    return Key(this->size() - 1);
  }

  bool contains(Key id) const { return id && std::cmp_less(id.index, this->size()); }

  // Returns the id of every item, in order.
  auto ids() const {
    return std::views::iota(size_t{0}, this->size()) |
           std::views::transform([](size_t position) { return Key(position); });
  }
};

}  // namespace piton
