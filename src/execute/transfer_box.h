// A `TransferBox` is the shape of one execution of a transfer, once its bounds and strides have
// been read from the registers.
//
// A transfer is a set of pieces, one for each position on its irregular axes. Every piece is the
// same strided box over the regular axes, at a different address. A transfer with no irregular axis
// has just one piece.
#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "execute/transfer_plan.h"

namespace piton::execute {

// This is one loop of the nest that steps through a transfer.
struct TransferLoop {
  int64_t extent;
  Offsets step;
};

class TransferBox {
 public:
  TransferBox(const TransferPlan& plan, const Machine& machine)
      : first{machine.reg(plan.base_reg)} {
    for (size_t axis = 0; axis < plan.axes.size(); ++axis) {
      const AxisPlan& planned = plan.axes[axis];
      const int64_t begin = std::max<int64_t>(machine.reg(planned.begin_reg), 0);
      const int64_t end = std::min(machine.reg(planned.end_reg), planned.extent);
      if (begin > 0 || end < planned.extent) is_clipped = true;
      if (begin >= end) {
        is_empty = true;
        return;
      }
      TransferLoop loop{end - begin, planned.step};
      loop.step.gm = machine.reg(planned.stride_reg);
      first = first.plus(loop.step, begin);
      position[axis] = begin;
      if (planned.is_irregular) {
        irregular[irregular_count++] = {axis, loop};
      } else if (loop.extent > 1) {
        add_loop(loop);
      }
    }
    if (depth == 0) loops[depth++] = {1, {plan.size, plan.size, 0, plan.size}};
    find_reach();
  }

  // A row is one pass through the innermost loop of a piece.
  const TransferLoop& row() const { return loops[depth - 1]; }

  // Calls `visit` with the offsets of each row of the piece that starts at `at`.
  template <class Visit>
  void for_each_row(const Offsets& at, const Visit& visit, size_t level = 0) const {
    if (level + 1 == depth) return visit(at);
    const TransferLoop outer = loops[level];
    const bool is_last = level + 2 == depth;
    for (int64_t i = 0; i < outer.extent; ++i) {
      if (is_last) {
        visit(at.plus(outer.step, i));
      } else {
        for_each_row(at.plus(outer.step, i), visit, level + 1);
      }
    }
  }

  Offsets first;  // the first lane within the bounds, before any term is added
  // The anonymous unions keep these arrays uninitialised, since clearing them would be a noticeable
  // part of a small transfer's time. Only the first `depth` and `irregular_count` entries are set.
  union {
    std::array<TransferLoop, kMaxRank> loops;  // the loops of one piece, outermost first
  };
  union {
    std::array<std::pair<size_t, TransferLoop>, kMaxRank> irregular;  // with the number of the axis
  };
  std::array<int64_t, kMaxRank> position;  // the current index along each axis
  size_t depth = 0;
  size_t irregular_count = 0;
  // These are the lowest and the highest offset in GM of a lane of a piece, relative to its first.
  int64_t low = 0;
  int64_t high = 0;
  bool is_clipped = false;        // whether the bounds leave out part of the tile
  bool is_empty = false;          // whether they leave out all of it
  bool has_huge_strides = false;  // if so, `low` and `high` could overflow and are not valid

 private:
  // Appends an inner loop, or merges it with the one before if the two are contiguous.
  void add_loop(const TransferLoop& loop) {
    if (depth > 0 && loops[depth - 1].step == Offsets{}.plus(loop.step, loop.extent)) {
      loops[depth - 1] = {loops[depth - 1].extent * loop.extent, loop.step};
    } else {
      loops[depth++] = loop;
    }
  }

  void find_reach() {
    constexpr int64_t kMaxStride = int64_t{1} << 42;
    for (size_t i = 0; i < depth; ++i) {
      const int64_t stride = loops[i].step.gm;
      if (stride > kMaxStride || stride < -kMaxStride) {
        has_huge_strides = true;
        return;
      }
      const int64_t reach = (loops[i].extent - 1) * stride;
      if (stride < 0) {
        low += reach;
      } else {
        high += reach;
      }
    }
  }
};

}  // namespace piton::execute
