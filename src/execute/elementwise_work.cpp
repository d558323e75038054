// This file executes elementwise instructions and copies. It merges the axes of the operands into
// as few loops as possible, and hands the two innermost to a SIMD kernel.
#include <algorithm>

#include "execute/strided.h"
#include "execute/tile_work.h"
#include "ir/buffer/loops.h"
#include "support/error.h"

namespace piton::execute {
namespace {

using namespace buffer;

using Addresses = std::array<std::byte*, kMaxViews>;
using Levels = std::vector<LoopLevel>;

// Calls `visit` with the operands' addresses in each iteration of a loop nest. Strides are in
// bytes.
template <class Visit>
void for_each_position(std::span<const LoopLevel> levels, Addresses at, const Visit& visit) {
  if (levels.empty()) return visit(at);
  for (int64_t i = 0; i < levels[0].extent; ++i) {
    for_each_position(levels.subspan(1), at, visit);
    for (size_t view = 0; view < kMaxViews; ++view) at[view] += levels[0].strides[view];
  }
}

LoopLevel take_innermost(Levels& levels) {
  if (levels.empty()) return {};
  const LoopLevel level = levels.back();
  levels.pop_back();
  return level;
}

// A walk is a loop nest that steps through several views of one shape together. The output is the
// first view.
struct Walk {
  Walk(const Layout& layout, const std::vector<Operand>& views, Loc loc) : count(views.size()) {
    std::vector<const Operand*> pointers;
    for (size_t i = 0; i < count; ++i) {
      pointers.push_back(&views[i]);
      places[i] = layout.place(views[i], loc);
      sizes[i] = byte_size(views[i].dtype);
    }
    levels = joint_loops(views[0].shape, pointers);
    for (LoopLevel& level : levels) {
      for (size_t i = 0; i < kMaxViews; ++i) level.strides[i] *= sizes[i];
    }
  }

  // Returns whether the innermost loop is contiguous in the output, and contiguous or a broadcast
  // in each input.
  bool has_contiguous_rows() const {
    const auto& strides = levels.back().strides;
    for (size_t i = 0; i < count; ++i) {
      if (strides[i] != sizes[i] && (i == 0 || strides[i] != 0)) return false;
    }
    return true;
  }

  // Visits each position of the loops that are left in `levels`.
  template <class Visit>
  void run(Machine& machine, const Visit& visit) const {
    Addresses at{};
    for (size_t i = 0; i < count; ++i) at[i] = machine.at(places[i]);
    if (levels.empty()) {
      visit(at);
    } else {
      for_each_position(levels, at, visit);
    }
  }

  size_t count;
  std::array<Place, kMaxViews> places;
  std::array<int64_t, kMaxViews> sizes{};
  Levels levels;
};

// Decodes an elementwise op whose result is `views[0]`. A cast that changes nothing becomes a copy.
TileWork decode_row_kernel(const Layout& layout, MathOp op, const std::vector<Operand>& views,
                           Loc loc) {
  const simd::RowKernel kernel = layout.kernels.elementwise(op, views.back().dtype, views[0].dtype);
  ensure(kernel != nullptr, "a kernel for each op and type", loc);
  Walk walk(layout, views, loc);
  const LoopLevel along = walk.has_contiguous_rows() ? take_innermost(walk.levels) : LoopLevel{};
  const LoopLevel down = take_innermost(walk.levels);
  const int64_t size = walk.sizes[0];
  if (is_cast(op) && views[0].dtype == views[1].dtype && views[1].is_view() &&
      along.strides[1] == size) {
    return [=, copy = layout.kernels.copy_rows](Machine& machine) {
      walk.run(machine, [&](const Addresses& at) {
        copy(at[0], down.strides[0], at[1], down.strides[1], along.extent * size, down.extent);
      });
    };
  }
  simd::Rows shape{nullptr, {}, along.extent, down.extent, down.strides[0]};
  for (size_t i = 1; i < views.size(); ++i) {
    shape.in_pitch[i - 1] = down.strides[i];
    shape.repeats[i - 1] = along.strides[i] == 0 || !views[i].is_view();
  }
  return [=](Machine& machine) {
    walk.run(machine, [&](const Addresses& at) {
      simd::Rows rows = shape;
      rows.out = at[0];
      rows.in = {at[1], at[2], at[3]};
      kernel(rows);
    });
  };
}

// Decodes a copy between two views of one type whose rows are not both contiguous. It uses the SIMD
// transpose where that applies, and otherwise copies element by element.
TileWork rearrange(const Layout& layout, Walk walk) {
  const int64_t size = walk.sizes[0];
  const LoopLevel along = take_innermost(walk.levels);
  const auto down =
      std::ranges::find(walk.levels, size, [](const LoopLevel& level) { return level.strides[1]; });
  if (size != 4 || along.strides[0] != size || down == walk.levels.end()) {
    return [=](Machine& machine) {
      walk.run(machine, [&](const Addresses& at) {
        copy_line(at[0], along.strides[0], at[1], along.strides[1], along.extent, size);
      });
    };
  }
  const LoopLevel across = *down;
  walk.levels.erase(down);
  return [=, transpose = layout.kernels.transpose](Machine& machine) {
    walk.run(machine, [&](const Addresses& at) {
      transpose(at[0], at[1], along.extent, across.extent, across.strides[0] / size,
                along.strides[1] / size);
    });
  };
}

Operand permute(Operand view, const Shape& order) {
  view.shape = permuted(view.shape, order);
  view.strides = permuted(view.strides, order);
  return view;
}

}  // namespace

TileWork decode_copy(Layout& layout, const Operand& to, const Operand& from, Relu relu, Loc loc) {
  if (relu != Relu::None) {
    const Operand rectified = layout.temporary(0, from.dtype, from.shape);
    // The register after the program's last one always holds zero.
    const Operand zero{from.dtype, RegId(layout.program.registers.size())};
    const MathOp op = relu == Relu::KeepsNan ? MathOp::Max : MathOp::MaxNum;
    return then(decode_row_kernel(layout, op, {rectified, from, zero}, loc),
                decode_copy(layout, to, rectified, Relu::None, loc));
  }
  const Walk walk(layout, {to, from}, loc);
  if (walk.has_contiguous_rows() || !from.is_view())
    return decode_row_kernel(layout, MathOp::Cast, {to, from}, loc);
  if (to.dtype == from.dtype) return rearrange(layout, walk);

  // This copy both converts and rearranges. It first converts in the source's memory order, where
  // SIMD applies, and then rearranges the result.
  Shape order(from.shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater<>(),
                           [&](int64_t axis) { return std::abs(from.strides[axis]); });
  Shape inverse(order.size());
  for (int64_t axis = 0; axis < std::ssize(order); ++axis) inverse[order[axis]] = axis;
  const Operand converted = layout.temporary(1, to.dtype, permuted(from.shape, order));
  return then(decode_row_kernel(layout, MathOp::Cast, {converted, permute(from, order)}, loc),
              decode_copy(layout, to, permute(converted, inverse), Relu::None, loc));
}

TileWork decode_elementwise(Layout& layout, const Instr& instr) {
  std::vector<Operand> views{layout.on_host(instr.out)};
  for (const Operand& in : instr.ins) views.push_back(layout.on_host(in));
  if (instr.op == Op::Math) return decode_row_kernel(layout, instr.attrs.math, views, instr.loc);
  if (instr.attrs.remote_core) views[0] = layout.on_remote_core(views[0], *instr.attrs.remote_core);
  return decode_copy(layout, views[0], views[1], instr.attrs.relu, instr.loc);
}

}  // namespace piton::execute
