// Reductions and scans. The combiners that the chip has instructions for are known by their form.
#include <algorithm>

#include "ir/eliminate_dead_code.h"
#include "triton/importer.h"

namespace piton::triton {
namespace {

// The op that a combiner applies to its two arguments, if that is all it does.
std::optional<MathOp> as_single_op(const ir::Function& combiner) {
  const ir::Op* op = combiner.def(combiner.body.yields.at(0), Opcode::Math);
  const bool is_plain = op != nullptr && is_combiner(op->math()) &&
                        std::ranges::is_permutation(op->operands, combiner.body.args);
  return is_plain ? std::optional(op->math()) : std::nullopt;
}

// For a combiner that keeps the better of two (value, index) pairs, and of equals the earlier, the
// op that picks the value. Like the real compiler, this looks at which comparisons it makes.
std::optional<MathOp> as_choice_with_index(const ir::Function& combiner) {
  using enum MathOp;
  const Values& args = combiner.body.args;
  const ir::Op* value = combiner.def(combiner.body.yields.at(0));
  const ir::Op* index = combiner.def(combiner.body.yields.back());
  if (args.size() != 4 || value == nullptr || index == nullptr || !value->is(Select) ||
      !index->is(Select) || is_float(combiner.type(args[1]).dtype) ||
      value->operands != Values{value->operands[0], args[0], args[2]} ||
      index->operands != Values{value->operands[0], args[1], args[3]}) {
    return std::nullopt;
  }
  std::optional<MathOp> picks;
  bool keeps_nan = false;
  for (const ir::Op* op : combiner.body.ops) {
    if (op == value || op == index || op->opcode == Opcode::Const ||
        op->opcode == Opcode::Broadcast)
      continue;
    if (op->opcode != Opcode::Math || combiner.type(op->result()).dtype != DType::Bool)
      return std::nullopt;
    const MathOp test = op->math();
    const bool orders = test == Gt || test == Lt || test == GtU || test == LtU;
    if (orders && op->operands == Values{args[0], args[2]} && !picks) {
      picks = test == Gt ? Max : test == Lt ? Min : test == GtU ? MaxU : MinU;
    } else if (test == Ne && op->operands[0] == op->operands[1]) {
      keeps_nan = true;
    } else if (test != Eq && test != And && test != Or && test != Xor &&
               !(test == Lt && op->operands == Values{args[1], args[3]})) {
      return std::nullopt;
    }
  }
  if (!picks || keeps_nan || !is_float(combiner.type(args[0]).dtype)) return picks;
  return *picks == Max ? MaxNum : MinNum;
}

// Applies any combiner element by element on the Scalar unit, as the real compiler does. A scan
// keeps every partial result, and a reduction only the last.
Values combine_in_loops(Importer& in, const Operation& op, bool keeps_partials) {
  ir::Builder& b = in.b;
  const Shape& whole = b.type(in.operand(op, 0)).shape;
  const int64_t axis = op.integer("axis");
  in.require(axis >= 0 && axis < std::ssize(whole), op, "has no such axis");
  in.require(in.operands(op).size() == op.operands.size(), op, "takes tiles");
  const AxisSplit extents = split_at(whole, axis);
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

void define_reshaped(Importer& in, const Operation& op, Values results) {
  for (Value& result : results) result = in.b.reshape(result, in.result_type(op).shape);
  in.define_all(op, results);
}

void reduce(Importer& in, const Operation& op) {
  const Value input = in.operand(op, 0);
  const int64_t axis = op.integer("axis");
  ir::Type reduced = in.b.type(input);
  reduced.shape.at(axis) = 1;
  // A combiner may compute a value only to ask for its type, which must not hide its form.
  const ir::Function function = ir::eliminate_dead_code(in.combiner_of(op));
  const auto by_index = as_choice_with_index(function);
  const auto combiner = by_index ? by_index : as_single_op(function);
  if (!combiner) return define_reshaped(in, op, combine_in_loops(in, op, false));
  const std::vector<int64_t> attrs{static_cast<int64_t>(*combiner), axis};
  Values results{in.b.emit(Opcode::Reduce, {input}, reduced, attrs)};
  if (by_index) {
    // The chip's instruction gives the position along the axis, whatever the second tile holds.
    const Value position =
        in.b.emit(Opcode::ArgReduce, {input}, {DType::I32, reduced.shape}, {attrs[0], axis, 0});
    results.push_back(in.b.cast(position, in.result_type(op, 1).dtype));
  }
  define_reshaped(in, op, results);
}

void scan(Importer& in, const Operation& op) {
  const auto combiner = as_single_op(in.combiner_of(op));
  if (!combiner) return define_reshaped(in, op, combine_in_loops(in, op, true));
  in.define(
      op, in.b.emit(Opcode::Scan, {in.operand(op, 0)}, in.result_type(op),
                    {static_cast<int64_t>(*combiner), op.integer("axis"), op.integer("reverse")}));
}

}  // namespace

Handlers reduction_handlers() { return {{"tt.reduce", reduce}, {"tt.scan", scan}}; }

}  // namespace piton::triton
