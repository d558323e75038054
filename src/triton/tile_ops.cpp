// Ops that reshape, combine or multiply tiles, and Ascend's extensions.
#include "triton/importer.h"

namespace piton::triton {
namespace {

Values origin(ir::Builder& b, size_t rank) {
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
  in.define(op, in.b.transpose(in.operand(op, 0), op.integers("order")));
}

// Puts the operands one after another along `axis` of the result.
void stack(Importer& in, const Operation& op, size_t axis) {
  const ir::Type type = in.result_type(op);
  Value whole = in.b.emit(Opcode::Undef, {}, type);
  Values starts = origin(in.b, type.rank());
  int64_t filled = 0;
  for (const Value operand : in.operands(op)) {
    Shape shape = in.b.type(operand).shape;
    shape.resize(type.rank(), 1);
    starts[axis] = in.b.i32(filled);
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
  shape.back() = 1;
  Values starts = origin(in.b, shape.size());
  Values halves;
  for (const int64_t half : {0, 1}) {
    starts.back() = in.b.i32(half);
    halves.push_back(in.b.reshape(in.b.slice(pairs, starts, shape), in.result_type(op).shape));
  }
  in.define_all(op, halves);
}

// Applies any combiner element by element on the Scalar unit, as the real compiler does. A scan
// keeps every partial result, and a reduction only the last.
Values combine_in_loops(Importer& in, const Operation& op, bool keeps_partials) {
  ir::Builder& b = in.b;
  const AxisSplit extents = split_at(b.type(in.operand(op, 0)).shape, op.integer("axis"));
  const bool reverse = keeps_partials && op.integer("reverse") != 0;
  Values inputs;
  Values outputs;
  for (const Value input : in.operands(op)) {
    inputs.push_back(b.reshape(input, {extents.outer, extents.length, extents.inner}));
    const Shape shape{extents.outer, keeps_partials ? extents.length : 1, extents.inner};
    outputs.push_back(b.emit(Opcode::Undef, {}, {b.type(input).dtype, shape}));
  }
  const auto count = static_cast<ptrdiff_t>(inputs.size());
  const auto loop = [&](int64_t start, int64_t stop, const Values& inits, const auto& body) {
    return b.counted_loop(b.i32(start), b.i32(stop), b.i32(1), inits, body);
  };
  const auto read = [&](const Values& at, Values front) {
    for (const Value input : inputs) front.push_back(b.extract(input, at));
    return front;
  };
  // Returns the scalars, followed by the tiles with those scalars written into them.
  const auto write = [&](const Values& at, Values scalars, const Values& tiles) {
    for (size_t i = 0; i < tiles.size(); ++i) {
      scalars.push_back(b.insert(tiles[i], b.broadcast(scalars[i], {1, 1, 1}), at));
    }
    return scalars;
  };
  const auto one_line = [&](Value outer, Value inner, const Values& tiles) {
    const auto at = [&](Value step) {
      return Values{outer, reverse ? b.sub(b.i32(extents.length - 1), step) : step, inner};
    };
    const Values first =
        write(at(b.i32(0)), read(at(b.i32(0)), {}), keeps_partials ? tiles : Values{});
    Values last = loop(1, extents.length, first, [&](Value step, const Values& carried) {
      const Values args = read(at(step), {carried.begin(), carried.begin() + count});
      return write(at(step), in.inline_region(op.regions.at(0), args),
                   {carried.begin() + count, carried.end()});
    });
    if (!keeps_partials) last = write(at(b.i32(0)), last, tiles);
    return Values{last.begin() + count, last.end()};
  };
  return loop(0, extents.outer, outputs, [&](Value outer, const Values& tiles) {
    return loop(0, extents.inner, tiles, [&](Value inner, const Values& carried) {
      return one_line(outer, inner, carried);
    });
  });
}

// For the combiners of `tl.argmax` and `tl.argmin`, the op that picks the value.
std::optional<MathOp> index_combiner(const Operation& op, DType dtype) {
  const Operation& first = op.regions.at(0).at(0).ops.at(0);
  if (first.name != "tt.call") return std::nullopt;
  const std::string callee = first.string("callee");
  const bool is_max = callee.starts_with("triton.language.standard._argmax_combine");
  if (!is_max && !callee.starts_with("triton.language.standard._argmin_combine"))
    return std::nullopt;
  if (is_float(dtype)) return is_max ? MathOp::MaxNum : MathOp::MinNum;
  // Only the mangled name still says that the values are unsigned.
  if (callee.find("__u") != std::string::npos) return is_max ? MathOp::MaxU : MathOp::MinU;
  return is_max ? MathOp::Max : MathOp::Min;
}

std::optional<MathOp> known_combiner(Importer& in, const Operation& op) {
  const DType dtype = in.b.type(in.operand(op, 0)).dtype;
  return op.operands.size() == 1 ? in.as_single_op(op.regions.at(0), dtype) : std::nullopt;
}

void define_reshaped(Importer& in, const Operation& op, Values results) {
  for (Value& result : results) result = in.b.reshape(result, in.result_type(op).shape);
  in.define_all(op, results);
}

void reduce(Importer& in, const Operation& op) {
  const Value input = in.operand(op, 0);
  const int64_t axis = op.integer("axis");
  ir::Type reduced = in.b.type(input);
  reduced.shape.at(axis) = 1;
  const auto by_index = index_combiner(op, reduced.dtype);
  const auto combiner = by_index ? by_index : known_combiner(in, op);
  if (!combiner) return define_reshaped(in, op, combine_in_loops(in, op, false));
  const std::vector<int64_t> attrs{static_cast<int64_t>(*combiner), axis};
  Values results{in.b.emit(Opcode::Reduce, {input}, reduced, attrs)};
  if (by_index)
    results.push_back(in.b.emit(Opcode::ArgReduce, {input}, {DType::I32, reduced.shape}, attrs));
  define_reshaped(in, op, results);
}

void scan(Importer& in, const Operation& op) {
  const auto combiner = known_combiner(in, op);
  if (!combiner) return define_reshaped(in, op, combine_in_loops(in, op, true));
  in.define(
      op, in.b.emit(Opcode::Scan, {in.operand(op, 0)}, in.result_type(op),
                    {static_cast<int64_t>(*combiner), op.integer("axis"), op.integer("reverse")}));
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
  ir::Type type = in.result_type(op);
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
  const ir::Type type = in.result_type(op);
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
      {"tt.reduce", reduce},
      {"tt.scan", scan},
      {"tt.gather", gather},
      {"tt.histogram", histogram},
      {"tt.dot", dot},
      {"tt.extern_elementwise", extension},
  };
}

}  // namespace piton::triton
