#include "ir/tile/origins.h"

#include <optional>

namespace piton::tile {
namespace {

// Returns the values whose origin result `index` of the op inherits.
Values origin_sources(const Op& op, size_t index) {
  if (!op.regions.empty()) return op.incoming(index);
  if (op.is(MathOp::Select)) return {op.operands[1], op.operands[2]};
  const bool keeps_origin = op.is(MathOp::Offset) || op.opcode == Opcode::Broadcast ||
                            op.opcode == Opcode::Reshape || op.opcode == Opcode::Transpose;
  return keeps_origin ? Values{op.operands[0]} : Values{};
}

}  // namespace

// This is a forward dataflow analysis. A value goes from not yet reached, to one parameter, to
// unknown.
ValueMap<ParamId> pointer_origins(const Function& function) {
  constexpr ParamId kUnknown;
  ValueMap<ParamId> origins(function);
  ValueMap<bool> reached(function);
  bool changed = true;
  const auto merge = [&](Value value, ParamId origin) {
    const ParamId merged = !reached[value] || origins[value] == origin ? origin : kUnknown;
    if (reached[value] && merged == origins[value]) return;
    reached[value] = true;
    origins[value] = merged;
    changed = true;
  };
  const auto inherit = [&](Value value, Value from) {
    if (reached[from]) merge(value, origins[from]);
  };
  for (size_t i = 0; i < function.params.size(); ++i) {
    const Param& param = function.params[i];
    const ParamId own = param.same_memory_as ? param.same_memory_as : ParamId(i);
    merge(function.body.args[i], param.is_pointer ? own : kUnknown);
  }
  const auto visit = [&](const Op& op) {
    if (op.opcode == Opcode::For) merge(op.regions[0].args[0], kUnknown);
    const Values carried = op.carried();
    for (size_t i = 0; i < op.results.size(); ++i) {
      const Values sources = origin_sources(op, i);
      if (sources.empty()) merge(op.results[i], kUnknown);
      for (const Value from : sources) inherit(op.results[i], from);
      if (op.is_loop()) inherit(carried[i], op.results[i]);
    }
  };
  while (changed) {
    changed = false;
    walk(function.body, visit);
  }
  return origins;
}

}  // namespace piton::tile
