// This file translates `tl.map_elementwise`. Like Triton-Ascend, it runs the scalar function on
// whole tiles.
#include "frontend/triton/importer.h"

namespace piton::triton {
namespace {

// The function takes `pack` consecutive elements of each operand, and gives as many of each result.
void map_elementwise(Importer& in, const Operation& op) {
  tile::Builder& b = in.b;
  const Shape shape = in.result_type(op).shape;
  const int64_t pack = op.integer("pack");
  in.require(pack >= 1, op, "needs a positive pack");
  if (element_count(shape) % pack != 0)
    in.unsupported("tl.map_elementwise's pack must divide the number of elements");
  if (pack == 1) return in.define_all(op, in.inline_for_lanes(op.regions.at(0), in.operands(op)));

  const int64_t groups = element_count(shape) / pack;
  Values columns;
  for (const Value operand : in.operands(op)) {
    const Value flat = b.reshape(operand, {groups * pack});
    for (int64_t i = 0; i < pack; ++i)
      columns.push_back(b.slice(flat, {b.i32(i)}, {groups}, {pack}));
  }
  const Values mapped = in.inline_for_lanes(op.regions.at(0), columns);
  Values results;
  for (size_t result = 0; result < op.results.size(); ++result) {
    Value flat = b.emit(Opcode::Undef, {}, {in.result_type(op, result).dtype, {groups * pack}});
    for (int64_t i = 0; i < pack; ++i)
      flat = b.insert(flat, mapped.at(result * pack + i), {b.i32(i)}, {pack});
    results.push_back(b.reshape(flat, shape));
  }
  in.define_all(op, results);
}

}  // namespace

Handlers map_handlers() { return {{"tt.map_elementwise", map_elementwise}}; }

}  // namespace piton::triton
