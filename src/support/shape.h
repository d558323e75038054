// Shapes of tiles, and arithmetic on them.
#pragma once

#include <cstdint>
#include <functional>
#include <numeric>
#include <vector>

namespace piton {

using Shape = std::vector<int64_t>;

inline constexpr size_t kMaxRank = 24;  // `tl.sort` reshapes its tile to 2x2x2x...
inline constexpr int64_t kMaxTileElements = 1 << 20;

constexpr int64_t ceil_div(int64_t value, int64_t unit) { return (value + unit - 1) / unit; }
constexpr int64_t round_up(int64_t value, int64_t unit) { return ceil_div(value, unit) * unit; }

inline int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

inline Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1},
                      std::multiplies<>());
  return strides;
}

// Returns the shape without its axes of extent 1.
inline Shape without_units(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

template <class T>
std::vector<T> permuted(const std::vector<T>& items, const Shape& order) {
  std::vector<T> result;
  result.reserve(order.size());
  for (const int64_t axis : order) result.push_back(items[axis]);
  return result;
}

// Carries one item for each axis across a reshape that only adds or drops axes of extent 1. The new
// axes of extent 1 get `for_unit`.
template <class T>
std::vector<T> across_units(const std::vector<T>& items, const Shape& from, const Shape& to,
                            const T& for_unit) {
  std::vector<T> result(to.size(), for_unit);
  size_t source = 0;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (to[axis] == 1) continue;
    while (from[source] == 1) ++source;
    result[axis] = items[source++];
  }
  return result;
}

// A shape collapsed to three axes: all those before a chosen axis, that axis, and all those after.
struct AxisSplit {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
};

inline AxisSplit split_at(const Shape& shape, int64_t axis) {
  return {element_count({shape.begin(), shape.begin() + axis}), shape[axis],
          element_count({shape.begin() + axis + 1, shape.end()})};
}

}  // namespace piton
