#include "frontend/swft/stage.h"

#include "support/scanner.h"
#include "support/text.h"

namespace piton::swft {

Attrs parse_attrs(Scanner& in, std::string_view op) {
  return read_attrs<Attrs>(in, op, kAllAttrs, AttrSyntax{});
}

std::string print(const Stage& stage) {
  std::vector<bool> is_known(stage.values.size());
  const auto show = [&](ValueId id) {
    const Value& value = stage.values[id];
    if (value.constant) return cat(*value.constant);
    if (is_known[id]) return cat('v', id);
    is_known[id] = true;
    if (!value.space) return cat('v', id, ':', value.dtype);
    return cat('v', id, ':', name(*value.space), ' ', value.dtype, '[', join(value.shape, "x"), ']',
               value.is_nz ? " NZ" : "");
  };
  std::string text =
      cat("stage ", stage.name, '(',
          join(stage.params, ", ", [&](const Param& p) { return cat(p.name, '=', show(p.value)); }),
          ") on ", stage.blocks, " blocks\n");
  size_t depth = 1;
  for (const Op& op : stage.ops) {
    if (op.name == "else" || op.name.starts_with("end_")) --depth;
    text += cat(std::string(2 * depth, ' '), op.name, op.values.empty() ? "" : " ",
                join(op.values, ", ", show));
    const std::string attrs = print_attrs(op.attrs, kAllAttrs, AttrSyntax{});
    if (!attrs.empty()) text += ' ' + attrs;
    if (!op.text.empty()) text += ' ' + quote(op.text);
    text += cat("  // ", op.loc.file.substr(op.loc.file.rfind('/') + 1), ':', op.loc.line, '\n');
    if (op.name == "if" || op.name == "else" || op.name == "loop") ++depth;
  }
  return text;
}

}  // namespace piton::swft
