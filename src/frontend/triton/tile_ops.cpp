// This file translates the ops that reshape, gather from or multiply tiles, and Ascend's
// extensions.
#include <algorithm>

#include "frontend/triton/importer.h"
#include "ir/tile/text.h"

namespace piton::triton {
namespace {

// Returns the position of the first element of a tile.
Values origin(tile::Builder& b, size_t rank) {
  return Values(rank, b.i32(0));  // NOLINT(*-braced-init-list)
}

void make_range(Importer& in, const Operation& op) {
  in.define(op, in.b.add(in.b.iota(in.result_type(op).shape.at(0)), in.b.i32(op.integer("start"))));
}

void broadcast(Importer& in, const Operation& op) {
  in.define(op, in.b.broadcast(in.operand(op, 0), in.result_type(op).shape));
}

void reshape(Importer& in, const Operation& op) {
  in.define(op, in.b.reshape(in.operand(op, 0), in.result_type(op).shape));
}

void transpose(Importer& in, const Operation& op) {
  const Shape order = op.integers("order");
  Shape axes(in.b.type(in.operand(op, 0)).rank());
  std::iota(axes.begin(), axes.end(), 0);
  in.require(std::ranges::is_permutation(order, axes), op, "must name each axis once");
  in.define(op, in.b.transpose(in.operand(op, 0), order));
}

// Puts the operands one after another along `axis` of the result.
void stack(Importer& in, const Operation& op, size_t axis) {
  const tile::Type type = in.result_type(op);
  Value whole = in.b.emit(Opcode::Undef, {}, type);
  Values starts = origin(in.b, type.rank());
  int64_t filled = 0;
  for (const Value operand : in.operands(op)) {
    Shape shape = in.b.type(operand).shape;
    shape.resize(type.rank(), 1);
    starts.at(axis) = in.b.i32(filled);
    whole = in.b.insert(whole, in.b.reshape(operand, shape), starts);
    filled += shape[axis];
  }
  in.define(op, whole);
}

void concatenate(Importer& in, const Operation& op) { stack(in, op, 0); }
void join(Importer& in, const Operation& op) { stack(in, op, in.result_type(op).rank() - 1); }

void split(Importer& in, const Operation& op) {
  const Value pairs = in.operand(op, 0);
  Shape shape = in.b.type(pairs).shape;
  shape.at(shape.size() - 1) = 1;
  Values starts = origin(in.b, shape.size());
  Values halves;
  for (const int64_t half : {0, 1}) {
    starts.back() = in.b.i32(half);
    halves.push_back(in.b.reshape(in.b.slice(pairs, starts, shape), in.result_type(op).shape));
  }
  in.define_all(op, halves);
}

void gather(Importer& in, const Operation& op) {
  in.define(op, in.b.emit(Opcode::Gather, in.operands(op), in.result_type(op),
                          {.axis = op.integer("axis")}));
}

void histogram(Importer& in, const Operation& op) {
  Values operands = in.operands(op);
  operands.resize(2);
  in.define(op, in.b.emit(Opcode::Histogram, operands, in.result_type(op)));
}

void dot(Importer& in, const Operation& op) {
  constexpr int64_t kIeee = 2;
  tile::Type type = in.result_type(op);
  const DType wanted = type.dtype;
  const DType input = in.b.type(in.operand(op, 0)).dtype;
  if (!is_float(input) && input != DType::I8)
    in.unsupported("the Cube cannot multiply ", name(input));
  type.dtype = is_float(input) ? DType::F32 : DType::I32;  // L0C holds nothing else
  const bool hf32 = input == DType::F32 && op.integer("inputPrecision") != kIeee;
  const Values operands{in.operand(op, 0), in.operand(op, 1),
                        in.b.cast(in.operand(op, 2), type.dtype)};
  in.define(op, in.b.cast(in.b.emit(Opcode::Dot, operands, type, {.hf32 = hf32}), wanted));
}

// An op that Triton lacks arrives as a call to an external function. Its symbol is the name of an
// elementwise op, or one of the tile ops below with its attributes, such as "sort{max, axis=1}".
void extension(Importer& in, const Operation& op) {
  using enum Opcode;
  constexpr std::array kExtensions{Slice,   Insert,  Extract,  Sort,
                                   SubCore, SetFlag, WaitFlag, GridBarrier};
  const std::string symbol = op.string("symbol");
  // Triton gives every call a result, even one that has no use for it.
  const auto define_unused_result = [&] { in.define(op, in.b.i32(0)); };
  if (symbol == kParallelLoopMarker) return define_unused_result();
  // Only the driver of the vendor's compiler reads a note, and nothing uses its result.
  if (symbol.starts_with("note:")) return;
  if (const auto math = find_named<MathOp>(kMathOps, symbol))
    return in.define(op, in.b.math(*math, in.operands(op)));

  Scanner text(symbol, "external function");
  const auto opcode = find_named<Opcode>(tile::kOpcodes, text.next_word());
  if (!opcode || std::ranges::count(kExtensions, *opcode) == 0)
    in.unsupported("the external function ", symbol, " is not supported");
  text.word();
  const tile::Attrs attrs = tile::parse_attrs(text, *opcode);
  if (tile::info(*opcode).effect != tile::Effect::Writes)
    return in.define(op, in.b.emit(*opcode, in.operands(op), in.result_type(op), attrs));
  in.b.emit({*opcode, in.operands(op), attrs}, {});
  define_unused_result();
}

}  // namespace

Handlers tile_handlers() {
  return {
      {"tt.make_range", make_range},
      {"tt.splat", broadcast},
      {"tt.broadcast", broadcast},
      {"tt.expand_dims", reshape},
      {"tt.reshape", reshape},
      {"tt.unsplat", reshape},
      {"tt.trans", transpose},
      {"tt.cat", concatenate},
      {"tt.join", join},
      {"tt.split", split},

      {"tt.gather", gather},
      {"tt.histogram", histogram},
      {"tt.dot", dot},
      {"tt.extern_elementwise", extension},
  };
}

}  // namespace piton::triton
