#include "ir/tile/ir.h"

#include <algorithm>

#include "support/error.h"

namespace piton::tile {
namespace {

constexpr size_t kMaxOps = 1 << 20;

Values last(const Values& values, size_t count) {
  return {values.end() - static_cast<ptrdiff_t>(count), values.end()};
}

}  // namespace

Values Op::inits() const { return is_loop() ? last(operands, results.size()) : Values{}; }

Values Op::carried() const { return is_loop() ? last(regions[0].args, results.size()) : Values{}; }

Values Op::incoming(size_t index) const {
  Values values;
  if (is_loop()) values.push_back(operands[operands.size() - results.size() + index]);
  for (const Block& region : regions) values.push_back(region.yields[index]);
  return values;
}

const Op* Function::def(Value value, Opcode opcode) const {
  const Op* op = def(value);
  return op != nullptr && op->opcode == opcode ? op : nullptr;
}

std::optional<int64_t> Function::constant(Value value) const {
  if (const Op* op = def(unbroadcast(value), Opcode::Const)) return op->attrs.value.bits;
  return std::nullopt;
}

Value Function::unbroadcast(Value value) const {
  const Op* op = def(value, Opcode::Broadcast);
  return op != nullptr ? op->operands[0] : value;
}

Value Function::add_value(Type type) {
  values_.push_back({std::move(type)});
  return {static_cast<int>(values_.size()) - 1};
}

const Op& Function::add_op(Op op) {
  if (ops_.size() >= kMaxOps) {
    fail(Fault::Limit, op.loc, "the kernel has more than ", kMaxOps,
         " ops once it is unrolled and its calls are inlined. Use a run-time loop in place of an "
         "unrolled one");
  }
  const Op& added = ops_.emplace_back(std::move(op));
  for (const Value result : added.results) values_[result.id].def = &added;
  return added;
}

ValueMap<int> count_uses(const Function& function) {
  ValueMap<int> uses(function);
  for (const Op* op : function.body.ops) for_each_use(*op, [&](Value used) { ++uses[used]; });
  return uses;
}

bool contains_op(const Function& function, Opcode opcode) {
  bool found = false;
  walk(function.body, [&](const Op& op) { found = found || op.opcode == opcode; });
  return found;
}

bool has_side_effect(const Op& op) {
  switch (info(op.opcode).effect) {
    case Effect::Writes: return true;
    case Effect::Reads: return op.attrs.is_volatile;
    case Effect::Nested:
      // A `loop` may be a spin loop, so it stays even if it computes nothing.
      return op.opcode == Opcode::Loop || std::ranges::any_of(op.regions, [](const Block& region) {
               return std::ranges::any_of(region.ops,
                                          [](const Op* inner) { return has_side_effect(*inner); });
             });
    default: return false;
  }
}

}  // namespace piton::tile
