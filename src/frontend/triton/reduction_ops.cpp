// This file translates Triton's reductions and scans. It recognises the combiner functions that the
// chip has instructions for, and turns any other into scalar loops.
#include <algorithm>

#include "frontend/triton/importer.h"
#include "frontend/triton/pair_combiner.h"
#include "ir/tile/eliminate_dead_code.h"

namespace piton::triton {
namespace {

// This attribute marks a reduction for Triton-Ascend 3.6, where 3.2 gives another result.
constexpr std::string_view kAsIn36 = "piton.as_in_3_6";

// Returns the op that a combiner applies to its two arguments, if that is all it does.
std::optional<MathOp> as_single_op(const tile::Function& combiner) {
  const tile::Op* op = combiner.def(combiner.body.yields.at(0), Opcode::Math);
  const bool is_plain = op != nullptr && is_combiner(op->math()) &&
                        std::ranges::is_permutation(op->operands, combiner.body.args);
  return is_plain ? std::optional(op->math()) : std::nullopt;
}

// Applies any combiner element by element on the Scalar unit, as the real compiler does. A scan
// keeps every partial result, and a reduction only the last.
Values combine_in_loops(Importer& in, const Operation& op, bool keeps_partials) {
  tile::Builder& b = in.b;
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

// Returns whether a tile holds 0, 1, 2, ... along an axis.
bool counts_along(const tile::Function& function, Value tile, int64_t axis) {
  const int64_t length = function.type(tile).shape[axis];
  if (length == 1) return function.constant(tile) == 0;
  tile = function.unbroadcast(tile);
  const Shape& shape = function.type(tile).shape;
  if (element_count(shape) != length || shape[axis] != length) return false;
  const tile::Op* op = function.def(tile);
  while (op != nullptr && (op->opcode == Opcode::Reshape || op->is(MathOp::Cast)))
    op = function.def(op->operands[0]);
  return op != nullptr && op->opcode == Opcode::Iota;
}

// Returns whether a tile holds 0, 1, 2, ... along an axis, plus something that is constant along
// it.
bool rises_along(const tile::Function& function, Value tile, int64_t axis) {
  const auto varies = [&](Value value) {
    const Shape& shape = function.type(function.unbroadcast(value)).shape;
    return !shape.empty() && shape.at(axis) > 1;
  };
  const auto rank = function.type(tile).rank();
  const tile::Op* op = function.def(function.unbroadcast(tile));
  if (op == nullptr || !op->is(MathOp::Add) || function.type(op->results[0]).rank() != rank)
    return counts_along(function, tile, axis);
  if (varies(op->operands[0]) == varies(op->operands[1])) return false;
  return rises_along(function, op->operands[varies(op->operands[0]) ? 0 : 1], axis);
}

Value reduce_by(Importer& in, const Operation& op, MathOp combiner) {
  const Value input = in.operand(op, 0);
  const int64_t axis = op.integer("axis");
  tile::Type reduced = in.b.type(input);
  reduced.shape.at(axis) = 1;
  return in.b.emit(Opcode::Reduce, {input}, reduced, {.math = combiner, .axis = axis});
}

MathOp keeping_nan(MathOp op) {
  if (op == MathOp::MaxNum) return MathOp::Max;
  return op == MathOp::MinNum ? MathOp::Min : op;
}

Values reduce_pairs(Importer& in, const Operation& op, const tile::Function& combiner) {
  const std::optional<Choice> choice = choice_by_form(combiner);
  if (!choice) {
    in.notice(
        "Triton-Ascend refuses a tl.reduce of two tiles unless its combiner is written as "
        "tl.argmax's or tl.argmin's is. It runs here, but would not compile for a chip");
    return combine_in_loops(in, op, false);
  }
  std::optional<MathOp> picks = op_if_it_chooses(combiner, *choice);
  if (!picks) {
    in.unsupported(
        "Triton-Ascend looks only at the order of a combiner's comparisons, and would take this "
        "one for an ",
        choice->is_max ? "argmax" : "argmin", " with ties to the ",
        choice->takes_last ? "right" : "left",
        ", which is not what it computes. Use tl.max or "
        "tl.min with return_indices=True, or reduce each tile on its own");
  }
  // The compiler of 3.6 lets a NaN win, whatever the combiner says.
  if (op.has(kAsIn36)) picks = keeping_nan(*picks);
  const int64_t axis = op.integer("axis");
  const Value best = reduce_by(in, op, *picks);
  const Value indices = in.operand(op, 1);
  in.require(in.b.type(indices).shape == in.b.type(in.operand(op, 0)).shape, op,
             "takes tiles of one shape");
  const Value position =
      in.b.emit(Opcode::ArgReduce, {in.operand(op, 0)}, {DType::I32, in.b.type(best).shape},
                {.math = *picks, .axis = axis, .takes_last = choice->takes_last});
  const DType index_type = in.result_type(op, 1).dtype;
  if (counts_along(in.b.function(), indices, axis)) return {best, in.b.cast(position, index_type)};
  if (!op.has(kAsIn36)) {
    in.notice(
        "on Ascend, a tl.reduce of (value, index) pairs gives the position along the axis, "
        "whatever the index tile holds. Pass tl.arange as that tile, and add any offset to "
        "the result");
    return {best, in.b.cast(position, index_type)};
  }
  if (!rises_along(in.b.function(), indices, axis)) {
    in.notice(
        "on Ascend, a tl.reduce of (value, index) pairs breaks ties by the position along the "
        "axis, and not by the indices. That matters unless the indices rise along the axis");
  }
  return {best, in.b.emit(Opcode::Gather, {indices, position}, {index_type, in.b.type(best).shape},
                          {.axis = axis})};
}

bool adds_bools(const Importer& in, const Operation& op, std::optional<MathOp> combiner) {
  return combiner == MathOp::Add && in.b.type(in.operand(op, 0)).dtype == DType::Bool;
}

void reduce(Importer& in, const Operation& op) {
  // A combiner may have dead ops, left by code that only asked for a type. They would hide its
  // form.
  const tile::Function function = tile::eliminate_dead_code(in.combiner_of(op));
  if (op.operands.size() == 2) return define_reshaped(in, op, reduce_pairs(in, op, function));
  std::optional<MathOp> combiner = as_single_op(function);
  if (!combiner) return define_reshaped(in, op, combine_in_loops(in, op, false));
  if (adds_bools(in, op, combiner) && op.has(kAsIn36)) {
    combiner = MathOp::Xor;  // The sum wraps, as on a GPU.
  } else if (adds_bools(in, op, combiner)) {
    in.notice(
        "on Ascend, the sum of a bool tile is not a count: it is 1 if any lane is true, and "
        "else 0. To count, cast the tile first, as in tl.sum(mask.to(tl.int32))");
    combiner = MathOp::Or;
  }
  define_reshaped(in, op, {reduce_by(in, op, *combiner)});
}

void scan(Importer& in, const Operation& op) {
  const auto combiner = as_single_op(in.combiner_of(op));
  if (!combiner) return define_reshaped(in, op, combine_in_loops(in, op, true));
  if (adds_bools(in, op, combiner))
    in.unsupported("this chip has no running sum of bool: cast the tile to tl.int32 first");
  in.define(op, in.b.emit(Opcode::Scan, {in.operand(op, 0)}, in.result_type(op),
                          {.math = *combiner,
                           .axis = op.integer("axis"),
                           .reverse = op.integer("reverse") != 0}));
}

}  // namespace

Handlers reduction_handlers() { return {{"tt.reduce", reduce}, {"tt.scan", scan}}; }

}  // namespace piton::triton
