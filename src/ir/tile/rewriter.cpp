#include "ir/tile/rewriter.h"

namespace piton::tile {

Rewriter::Rewriter(const Function& source)
    : source(source), b(source.name, source.loc), mapped(source) {}

Function Rewriter::run() {
  for (size_t i = 0; i < source.params.size(); ++i) {
    const Value param = source.body.args[i];
    map(param, b.add_param(source.params[i], source.type(param).dtype));
  }
  rewrite_body();
  Function rewritten = b.finish();
  rewritten.properties = source.properties;
  return rewritten;
}

void Rewriter::rewrite_ops(const Block& block) {
  for (const Op* op : block.ops) {
    b.loc = op->loc;
    rewrite(*op);
  }
}

Values Rewriter::get_all(const Values& old) {
  Values values;
  values.reserve(old.size());
  for (const Value value : old) values.push_back(get(value));
  return values;
}

void Rewriter::map_all(const Values& old, const Values& replacements) {
  for (size_t i = 0; i < old.size(); ++i) map(old[i], replacements[i]);
}

void Rewriter::copy(const Op& op) {
  if (op.regions.empty()) {
    std::vector<Type> types;
    for (const Value result : op.results) types.push_back(source.type(result));
    map_all(op.results, b.emit({op.opcode, get_all(op.operands), op.attrs, op.text}, types));
    return;
  }
  copy_control(op, get_all(op.inits()));
}

void Rewriter::copy_control(const Op& op, const Values& inits) {
  map_all(op.results, rebuild(op, inits, [&](const Block& old, const Values& carried) {
            map_all(op.carried(), carried);
            rewrite_ops(old);
            return get_all(old.yields);
          }));
}

Value Rewriter::emit_like(const Op& op, Values operands, const Type& type) {
  return b.emit({op.opcode, std::move(operands), op.attrs, op.text}, {type})[0];
}

Values Rewriter::rebuild(const Op& op, const Values& inits, const RegionRewrite& rewrite_region) {
  const auto controls = static_cast<ptrdiff_t>(op.operands.size() - op.inits().size());
  Values operands = get_all({op.operands.begin(), op.operands.begin() + controls});
  operands.insert(operands.end(), inits.begin(), inits.end());
  return b.control({op.opcode, operands, op.attrs}, inits.size(), [&](size_t index, Block& region) {
    const Block& old = op.regions[index];
    auto carried = region.args.begin();
    if (op.opcode == Opcode::For) map(old.args[0], *carried++);
    region.yields = rewrite_region(old, {carried, region.args.end()});
    region.condition = get(old.condition);
  });
}

}  // namespace piton::tile
