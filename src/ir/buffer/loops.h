// Finds the fewest nested loops that walk several views of one shape together. The executor runs
// these loops. The innermost one is also the longest run that a Vector instruction can cover.
#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "ir/buffer/program.h"

namespace piton::buffer {

inline constexpr size_t kMaxViews = 4;

struct LoopLevel {
  int64_t extent = 1;
  std::array<int64_t, kMaxViews> strides{};  // in elements; 0 for a register
};

// Returns at least one loop, with the outermost first.
inline std::vector<LoopLevel> joint_loops(const Shape& shape,
                                          std::span<const Operand* const> views) {
  std::vector<LoopLevel> loops;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    LoopLevel level{shape[axis]};
    bool continues = !loops.empty();
    for (size_t i = 0; i < views.size(); ++i) {
      level.strides[i] = views[i]->is_view() ? views[i]->strides[axis] : 0;
      continues = continues && loops.back().strides[i] == level.strides[i] * level.extent;
    }
    if (continues) {
      loops.back() = {loops.back().extent * level.extent, level.strides};
    } else {
      loops.push_back(level);
    }
  }
  if (loops.empty()) loops.push_back({1, {1, 1, 1, 1}});
  return loops;
}

// Returns the loops of an elementwise instruction or a copy, whose output is view 0.
inline std::vector<LoopLevel> joint_loops(const Instr& instr) {
  std::vector<const Operand*> views{&instr.out};
  for (const Operand& in : instr.ins) views.push_back(&in);
  return joint_loops(instr.out.shape, views);
}

// Returns the lowest and highest element that a view reaches, relative to its first.
inline std::pair<int64_t, int64_t> reach_of(const Operand& view) {
  std::pair<int64_t, int64_t> reach{0, 0};
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    const int64_t span = (view.shape[axis] - 1) * view.strides[axis];
    reach.first += std::min<int64_t>(span, 0);
    reach.second += std::max<int64_t>(span, 0);
  }
  return reach;
}

}  // namespace piton::buffer
