// This file translates Triton's pointer arithmetic, loads, stores and atomics. They may go through
// pointers, block pointers or tensor descriptors.
#include <algorithm>
#include <array>
#include <limits>

#include "frontend/triton/importer.h"

namespace piton::triton {
namespace {

Value offset_by(tile::Builder& b, Value address, Value elements, DType pointee) {
  const Value bytes = b.mul(b.cast(elements, DType::I64), b.i64(byte_size(pointee)));
  return b.math(MathOp::Offset, {address, bytes});
}

// A window is a block pointer or a tensor descriptor. Its parts are i64 scalars: the base, a
// trait, and then the extents, the strides and the offsets. A descriptor's trait is whether it pads
// with NaN. A block pointer's is its `order`, with a hexadecimal digit for each axis.
struct Window {
  Values parts;
  tile::Type tile;

  Value extent(size_t axis) const { return parts.at(2 + axis); }
  Value stride(size_t axis) const { return parts.at(2 + tile.rank() + axis); }
  Value& offset(size_t axis) { return parts.at(2 + 2 * tile.rank() + axis); }
};

struct Lanes {
  Value addresses;
  Value mask;
};

Window window_of(const Importer& in, const Operation& op) {
  return {in.parts(op, 0), in.parse_type(op.operand_types.at(0)).type};
}

// Returns the window of operand 0, moved by the operands from `first` on.
Window moved_window(Importer& in, const Operation& op, size_t first) {
  Window window = window_of(in, op);
  for (size_t axis = 0; axis < window.tile.rank(); ++axis) {
    const Value step = in.b.cast(in.operand(op, first + axis), DType::I64);
    window.offset(axis) = in.b.add(window.offset(axis), step);
  }
  return window;
}

// `rows`, if it is given, has the position of each row, in place of 0, 1, 2, ...
Lanes expand(tile::Builder& b, Window window, const Shape& checked_axes, Value rows = {}) {
  const Shape& shape = window.tile.shape;
  Lanes lanes{window.parts[0], {}};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Value positions = axis == 0 && rows ? rows : b.iota(shape[axis], axis, shape.size());
    const Value counter = b.cast(positions, DType::I64);
    const Value index = b.add(counter, window.offset(axis));
    lanes.addresses =
        offset_by(b, lanes.addresses, b.mul(index, window.stride(axis)), window.tile.dtype);
    if (std::ranges::find(checked_axes, static_cast<int64_t>(axis)) == checked_axes.end()) continue;
    const Value inside = b.math(MathOp::And, {b.math(MathOp::Ge, {index, b.i64(0)}),
                                              b.math(MathOp::Lt, {index, window.extent(axis)})});
    lanes.mask = lanes.mask ? b.math(MathOp::And, {lanes.mask, inside}) : inside;
  }
  lanes.addresses = b.broadcast(lanes.addresses, shape);
  return lanes;
}

Lanes expand_descriptor(Importer& in, const Operation& op, size_t first_index) {
  const Window window = moved_window(in, op, first_index);
  Shape axes(window.tile.rank());
  std::iota(axes.begin(), axes.end(), 0);
  return expand(in.b, window, axes);
}

// Returns the lanes of a descriptor's gather or scatter, whose operands 1 and 2 are the rows and
// the first column.
Lanes expand_rows(Importer& in, const Operation& op) {
  Window window = window_of(in, op);
  const tile::Type rows = in.b.type(in.operand(op, 1));
  in.require(window.tile.rank() == 2 && rows.rank() == 1, op, "takes a matrix and a list of rows");
  window.tile.shape[0] = rows.shape[0];
  window.offset(1) = in.b.cast(in.operand(op, 2), DType::I64);
  return expand(in.b, window, {0, 1}, in.b.reshape(in.operand(op, 1), {rows.shape[0], 1}));
}

bool through_window(const Importer& in, const Operation& op) {
  return in.parse_type(op.operand_types.at(0)).is_window;
}

// Returns the tile that a load or a store moves. If the import asks for it, the lanes become
// undefined that lie outside the block pointer's shape, and that `boundary_check` lets through.
Value marked_outside(Importer& in, const Operation& op, Value tile, Value mask) {
  if (!through_window(in, op)) return tile;
  const int64_t mark = in.next_outside_mark();
  if (mark == 0) return tile;
  tile::Builder& b = in.b;
  const Window window = window_of(in, op);
  const Shape checked = op.integers("boundaryCheck");
  Shape unchecked;
  for (int64_t axis = 0; axis < std::ssize(window.tile.shape); ++axis) {
    if (std::ranges::find(checked, axis) == checked.end()) unchecked.push_back(axis);
  }
  if (unchecked.empty()) return tile;
  const tile::Type type = b.type(tile);
  const Value undefined = b.emit(Opcode::Undef, {}, type, {.outside = mark});
  const Value marked = b.math(MathOp::Select, {expand(b, window, unchecked).mask, tile, undefined});
  return mask ? b.math(MathOp::Select, {mask, marked, tile}) : marked;
}

constexpr int64_t kOrderBase = 16;

int64_t encoded_order(const Shape& order) {
  int64_t digits = 0;
  for (size_t i = 0; i < std::min(order.size(), size_t{kMaxRank}); ++i)
    digits = digits * kOrderBase + std::clamp<int64_t>(order[i], 0, kOrderBase - 1);
  return digits;
}

// Returns the axes of a block pointer, from the slowest. Returns none for any other pointer, and
// for one whose order depends on a branch.
Shape block_order(const Importer& in, const Operation& op) {
  if (!through_window(in, op)) return {};
  const Window window = window_of(in, op);
  const auto known = in.b.function().constant(in.initial_value(window.parts.at(1)));
  Shape order;
  for (int64_t digits = known.value_or(0); order.size() < window.tile.rank(); digits /= kOrderBase)
    order.push_back(digits % kOrderBase);
  Shape axes(order.size());
  std::iota(axes.begin(), axes.end(), 0);
  return std::ranges::is_permutation(order, axes) ? order : Shape{};
}

Value optional_operand(const Importer& in, const Operation& op, size_t index) {
  return index < op.operands.size() ? in.operand(op, index) : Value{};
}

Value padding(tile::Builder& b, DType dtype, Value with_nan) {
  const Value zero = b.constant(dtype, 0);
  if (!is_float(dtype)) return zero;
  const Value nan = b.constant(dtype, encode_float(std::numeric_limits<float>::quiet_NaN(), dtype));
  return b.math(MathOp::Select, {b.math(MathOp::Ne, {with_nan, b.i64(0)}), nan, zero});
}

Value pads_with_nan(tile::Builder& b, const Operation& op) {
  constexpr int64_t kPadNan = 2;
  return b.i64(op.has("padding") && op.integer("padding") == kPadNan ? 1 : 0);
}

void add_pointer(Importer& in, const Operation& op) {
  const auto pointee = in.parse_type(op.operand_types.at(0)).pointee;
  if (!pointee) in.unsupported("a block pointer moves with tl.advance, not with +");
  Value elements = in.operand(op, 1);
  if (in.b.type(elements).dtype == DType::Bool)
    elements = in.b.cast(elements, DType::I32, MathOp::CastU);
  in.define(op, offset_by(in.b, in.operand(op, 0), elements, *pointee));
}

void make_window(Importer& in, const Operation& op) {
  const Value trait =
      op.has("order") ? in.b.i64(encoded_order(op.integers("order"))) : pads_with_nan(in.b, op);
  Values parts{in.operand(op, 0), trait};
  for (const Value value : in.operands(op, 1)) parts.push_back(in.b.cast(value, DType::I64));
  parts.resize(window_parts(in.result_type(op).rank()), in.b.i64(0));
  in.define_all(op, parts);
}

void advance(Importer& in, const Operation& op) {
  in.define_all(op, moved_window(in, op, 1).parts);
}

// Masked lanes with no `other` read as zero on Ascend; an undefined `other` asks for no padding.
void load(Importer& in, const Operation& op) {
  const tile::Type type = in.result_type(op);
  Lanes lanes{in.operand(op, 0), optional_operand(in, op, 1)};
  Value other = optional_operand(in, op, 2);
  if (through_window(in, op)) lanes = expand(in.b, window_of(in, op), op.integers("boundaryCheck"));
  const bool is_implicit = !other && !op.has("padding");
  if (!other) other = padding(in.b, type.dtype, pads_with_nan(in.b, op));
  const tile::Function& function = in.b.function();
  if (!lanes.mask || function.def(function.unbroadcast(other), Opcode::Undef) != nullptr)
    other = {};
  const tile::Attrs attrs{.is_volatile = op.integer("isVolatile") != 0,
                          .implicit_other = is_implicit,
                          .exact_mask = op.has("piton.exact_mask"),
                          .block_order = block_order(in, op)};
  const Value loaded = in.b.emit(Opcode::Load, {lanes.addresses, lanes.mask, other}, type, attrs);
  in.define(op, marked_outside(in, op, loaded, lanes.mask));
}

void store(Importer& in, const Operation& op) {
  Lanes lanes{in.operand(op, 0), optional_operand(in, op, 2)};
  if (through_window(in, op)) lanes = expand(in.b, window_of(in, op), op.integers("boundaryCheck"));
  const Value stored = marked_outside(in, op, in.operand(op, 1), {});
  in.b.emit(
      {Opcode::Store, {lanes.addresses, lanes.mask, stored}, {.block_order = block_order(in, op)}},
      {});
}

void load_described(Importer& in, const Operation& op) {
  const tile::Type type = in.result_type(op);
  const Lanes lanes = expand_descriptor(in, op, 1);
  const Value other = padding(in.b, type.dtype, in.parts(op, 0).at(1));
  in.define(op, in.b.emit(Opcode::Load, {lanes.addresses, lanes.mask, other}, type));
}

void store_described(Importer& in, const Operation& op) {
  const Lanes lanes = expand_descriptor(in, op, 2);
  in.b.emit({Opcode::Store, {lanes.addresses, lanes.mask, in.operand(op, 1)}}, {});
}

void gather_described(Importer& in, const Operation& op) {
  const tile::Type type = in.result_type(op);
  const Lanes lanes = expand_rows(in, op);
  const Value other = padding(in.b, type.dtype, in.parts(op, 0).at(1));
  in.define(op, in.b.emit(Opcode::Load, {lanes.addresses, lanes.mask, other}, type));
}

void scatter_described(Importer& in, const Operation& op) {
  const Lanes lanes = expand_rows(in, op);
  in.b.emit({Opcode::Store, {lanes.addresses, lanes.mask, in.operand(op, 3)}}, {});
}

Value emit_atomic(tile::Builder& b, const Lanes& lanes, Value value, MathOp combiner,
                  AtomicKind kind = AtomicKind::Combine, Value expected = {}) {
  return b.emit(Opcode::Atomic, {lanes.addresses, lanes.mask, value, expected}, b.type(value),
                {.math = combiner, .mode = kind});
}

void reduce_described(Importer& in, const Operation& op) {
  using enum MathOp;
  const bool is_unsigned = op.operand_types.at(0).find("xui") != std::string_view::npos;
  const std::map<int64_t, MathOp> kinds{
      {1, Add}, {2, is_unsigned ? MinU : Min}, {3, is_unsigned ? MaxU : Max}, {6, And}, {7, Or},
      {8, Xor}};
  const auto found = kinds.find(op.integer("kind"));
  if (found == kinds.end()) in.unsupported("this atomic on a tensor descriptor is not supported");
  emit_atomic(in.b, expand_descriptor(in, op, 2), in.operand(op, 1), found->second);
}

void atomic(Importer& in, const Operation& op) {
  using enum MathOp;
  // This table follows Triton's enum RMWOp, which starts at 1. The value after these is the
  // exchange.
  constexpr std::array kCombiners{And, Or, Xor, Add, Add, Max, Min, MaxU, MinU};
  const auto index = static_cast<size_t>(op.integer("atomic_rmw_op")) - 1;
  const bool exchanges = index == kCombiners.size();
  in.define(op, emit_atomic(in.b, {in.operand(op, 0), optional_operand(in, op, 2)},
                            in.operand(op, 1), exchanges ? Add : kCombiners.at(index),
                            exchanges ? AtomicKind::Exchange : AtomicKind::Combine));
}

void compare_and_swap(Importer& in, const Operation& op) {
  const Value addresses = in.operand(op, 0);
  const Shape shape = in.b.type(addresses).shape;
  const Value value = in.b.broadcast(in.operand(op, 2), shape);
  in.define(op, emit_atomic(in.b, {addresses, {}}, value, MathOp::Add, AtomicKind::CompareExchange,
                            in.b.broadcast(in.operand(op, 1), shape)));
}

}  // namespace

Handlers memory_handlers() {
  return {
      {"tt.addptr", add_pointer},
      {"tt.make_tensor_ptr", make_window},
      {"tt.make_tensor_descriptor", make_window},
      {"tt.advance", advance},
      {"tt.load", load},
      {"tt.store", store},
      {"tt.descriptor_load", load_described},
      {"tt.descriptor_store", store_described},
      {"tt.descriptor_gather", gather_described},
      {"tt.descriptor_scatter", scatter_described},
      {"tt.descriptor_reduce", reduce_described},
      {"tt.atomic_rmw", atomic},
      {"tt.atomic_cas", compare_and_swap},
  };
}

}  // namespace piton::triton
