#include "ir/tile/origins.h"

#include <utility>

namespace piton::tile {

ValueMap<int> pointer_origins(const Function& function) {
  constexpr int kUnseen = -2;
  ValueMap<int> origins(function, kUnseen);
  for (int i = 0; i < std::ssize(function.params); ++i) {
    origins[function.body.args[i]] = function.params[i].is_pointer
                                         ? function.params[i].same_memory_as.value_or(i)
                                         : kUnknownOrigin;
  }
  bool changed = true;
  const auto meet = [&](Value value, int origin) {
    if (origin == kUnseen || origins[value] == origin || origins[value] == kUnknownOrigin) return;
    origins[value] = origins[value] == kUnseen ? origin : kUnknownOrigin;
    changed = true;
  };
  const auto visit = [&](const Op& op) {
    if (op.opcode == Opcode::For) meet(op.regions[0].args[0], kUnknownOrigin);
    const Values carried = op.carried();
    for (size_t i = 0; i < op.results.size(); ++i) {
      Values sources;
      if (!op.regions.empty()) sources = op.incoming(i);
      if (op.is(MathOp::Offset) || op.opcode == Opcode::Broadcast || op.opcode == Opcode::Reshape ||
          op.opcode == Opcode::Transpose)
        sources = {op.operands[0]};
      if (op.is(MathOp::Select)) sources = {op.operands[1], op.operands[2]};
      if (sources.empty()) meet(op.results[i], kUnknownOrigin);
      for (const Value from : sources) meet(op.results[i], origins[from]);
      if (op.is_loop()) meet(carried[i], origins[op.results[i]]);
    }
  };
  while (std::exchange(changed, false)) walk(function.body, visit);
  return origins;
}

}  // namespace piton::tile
