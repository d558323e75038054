// Ops that reshape, gather from or multiply tiles, and Ascend's extensions.
#include <algorithm>

#include "frontend/triton/importer.h"

namespace piton::triton {
namespace {

Values origin(tile::Builder& b, size_t rank) {
  return Values(rank, b.i32(0));
}  // NOLINT(*-braced-init-list)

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
  in.define(op,
            in.b.emit(Opcode::Gather, in.operands(op), in.result_type(op), {op.integer("axis")}));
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
  in.define(op, in.b.cast(in.b.emit(Opcode::Dot, operands, type, {hf32 ? 1 : 0}), wanted));
}

// Extensions arrive as external calls whose symbol is a name, then any constants after colons.
void extension(Importer& in, const Operation& op) {
  std::istringstream symbol(op.string("symbol"));
  std::string name;
  std::getline(symbol, name, ':');
  Shape constants;
  for (int64_t value = 0; symbol >> value; symbol.ignore()) constants.push_back(value);
  const Values args = in.operands(op);
  const tile::Type type = in.result_type(op);
  if (const auto math = find_named<MathOp>(kMathOps, name))
    return in.define(op, in.b.math(*math, args));
  if (name == "extract_slice") {
    return in.define(op, in.b.slice(args.at(0), in.operands(op, 1), type.shape, constants));
  }
  if (name == "insert_slice") {
    return in.define(op, in.b.insert(args.at(0), args.at(1), in.operands(op, 2), constants));
  }
  if (name == "get_element") return in.define(op, in.b.extract(args.at(0), in.operands(op, 1)));
  if (name == "sub_vec_id") return in.define(op, in.b.emit(Opcode::SubCore, {}, type));
  if (name == "set_flag" || name == "wait_flag" || name == "meet") {
    in.b.emit({find_named<Opcode>(tile::kOpcodes, name).value_or(Opcode::Meet), {}, constants}, {});
    return in.define(op, in.b.i32(0));
  }
  if (name.starts_with("sort_")) {
    if (const auto first = find_named<MathOp>(kMathOps, std::string_view(name).substr(5))) {
      return in.define(
          op, in.b.emit(Opcode::Sort, args, type, {static_cast<int64_t>(*first), constants.at(0)}));
    }
  }
  in.unsupported("the external function ", name, " is not supported");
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
