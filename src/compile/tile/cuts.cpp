#include "compile/tile/cuts.h"

#include <algorithm>

#include "ir/dma.h"

namespace piton::compile {

using namespace ir;

namespace {

int first_long_axis(const Shape& shape) {
  return static_cast<int>(std::ranges::find_if(shape, [](int64_t n) { return n > 1; }) -
                          shape.begin());
}

}  // namespace

Cuts::Cuts(const Function& function, int64_t pieces)
    : function_(function), pieces_(pieces), linked_(function) {
  walk(function.body, [&](const Op& op) {
    for (size_t i = 0; !op.regions.empty() && i < op.results.size(); ++i) {
      linked_[op.results[i]] = op.incoming(i);
      if (op.is_loop()) linked_[op.carried()[i]] = {op.results[i]};
    }
  });
}

std::optional<int> Cuts::operand_axis(const Op& op, size_t index, const Shape& shape,
                                      int axis) const {
  const Value operand = op.operands[index];
  if (!operand) return kWhole;
  const Type& from = function_.type(operand);
  if (from.is_scalar() || from.space == Space::Workspace) return kWhole;
  switch (op.opcode) {
    case Opcode::Transpose: return op.attrs[axis];
    case Opcode::Reshape: {
      if (without_units(from.shape) == without_units(shape)) {
        std::vector<int> axes(from.rank());
        std::iota(axes.begin(), axes.end(), 0);
        return across_units(axes, from.shape, shape, kWhole)[axis];
      }
      return axis == first_long_axis(shape) ? std::optional(first_long_axis(from.shape))
                                            : std::nullopt;
    }
    case Opcode::Slice:
    case Opcode::Insert:
      return from.shape[axis] == shape[axis] && op.attrs[axis] == 1 ? std::optional(axis)
                                                                    : std::nullopt;
    case Opcode::Reduce:
    case Opcode::ArgReduce:
    case Opcode::Scan:
    case Opcode::Sort: return axis != op.attrs[1] ? std::optional(axis) : std::nullopt;
    case Opcode::Gather: return axis == op.attrs[0] && index == 0 ? kWhole : axis;
    case Opcode::Histogram: return std::nullopt;
    default: return from.shape[axis] == 1 ? kWhole : axis;
  }
}

bool Cuts::push_operands(const Op& op, const Shape& shape, int axis, std::vector<Cut>& work) const {
  if (shape[axis] % pieces_ != 0) return false;
  for (size_t i = 0; i < op.operands.size(); ++i) {
    const std::optional<int> needed = operand_axis(op, i, shape, axis);
    if (!needed) return false;
    if (*needed != kWhole) work.emplace_back(op.operands[i], *needed);
  }
  return true;
}

bool Cuts::demand_operands(const Op& op, const Shape& shape, int axis) {
  std::set<Cut> found;
  std::vector<Cut> work;
  if (!push_operands(op, shape, axis, work)) return false;
  while (!work.empty()) {
    const Cut cut = work.back();
    work.pop_back();
    if (demanded_.contains(cut) || !found.insert(cut).second) continue;
    const auto [value, along] = cut;
    for (const Value other : linked_[value]) work.emplace_back(other, along);
    if (!linked_[value].empty()) continue;
    const Op& def = *function_.def(value);
    if (has_side_effect(def) || !push_operands(def, function_.type(value).shape, along, work))
      return false;
  }
  demanded_.merge(found);
  return true;
}

std::vector<int> Cuts::axes(Value value) const {
  std::vector<int> axes;
  for (auto cut = demanded_.lower_bound({value, 0}); cut != demanded_.end() && cut->first == value;
       ++cut) {
    axes.push_back(cut->second);
  }
  return axes;
}

Value emit_piece(Builder& b, const Op& op, Values operands, const Type& whole, Piece piece) {
  Type type = whole;
  const int64_t extent = type.shape[piece.axis] /= piece.count;
  const Value start = b.mul(piece.index, b.i32(extent));
  if (op.opcode == Opcode::Iota) return b.add(b.iota(extent), start);
  if (op.opcode == Opcode::Move) {
    Values starts(type.rank(), b.i32(0));
    starts[piece.axis] = start;
    operands[0] = b.slice(operands[0], starts, type.shape);
  }
  if (is_dma(op)) {
    Dma dma = Dma::unpack(operands, type.rank());
    Dma::Axis& cut = dma.axes[piece.axis];
    const Value skipped = b.cast(start, DType::I64);
    dma.base = b.math(MathOp::Offset, {dma.base, b.mul(skipped, cut.stride)});
    if (cut.begin != b.i64(0)) cut.begin = b.sub(cut.begin, skipped);
    cut.end = cut.end == b.i64(whole.shape[piece.axis]) ? b.i64(extent) : b.sub(cut.end, skipped);
    operands = dma.pack();
  }
  const Values results =
      b.emit({op.opcode, operands, op.attrs}, std::vector<Type>(op.results.size(), type));
  return results.empty() ? Value{} : results[0];
}

}  // namespace piton::compile
