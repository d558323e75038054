#include <sstream>

#include "ir/locations.h"
#include "ir/tile/text.h"
#include "support/scanner.h"
#include "support/text.h"

namespace piton::tile {
namespace {

struct AttrPrinter : AttrSyntax {
  using AttrSyntax::show;
  std::string show(ConstantBits constant) const { return print_constant(constant.bits, dtype); }

  DType dtype;  // of the op's result
};

class Printer {
 public:
  explicit Printer(const Function& function) : function_(function), numbers_(function, -1) {}

  std::string run() {
    size_t index = 0;
    const auto param = [&](Value value) {
      const Param& about = function_.params[index++];
      const std::string alias =
          about.same_memory_as ? cat(" aliases %", about.same_memory_as.index) : "";
      return cat(show(value), ' ', quote(about.name), about.is_pointer ? " ptr: " : ": ",
                 print(function_.type(value)), alias);
    };
    out_ << "func" << print_attrs(function_.properties, kAllAttrs, AttrSyntax{}) << ' '
         << quote(function_.name) << '(' << join(function_.body.args, ", ", param) << ") "
         << print_loc(function_.loc);
    print_block(function_.body, "");
    out_ << '\n';
    return out_.str();
  }

 private:
  // Values are numbered as they appear, so that equal functions print alike.
  std::string show(Value value) {
    if (!value) return "_";
    if (numbers_[value] < 0) numbers_[value] = next_number_++;
    return cat('%', numbers_[value]);
  }

  std::string show(const Values& values) {
    return join(values, ", ", [&](Value value) { return show(value); });
  }

  std::string show_attrs(const Op& op) const {
    const DType dtype = op.results.empty() ? DType::I64 : function_.type(op.result()).dtype;
    return print_attrs(op.attrs, info(op.opcode).attrs, AttrPrinter{{}, dtype});
  }

  void print_block(const Block& block, const std::string& indent) {
    out_ << " {\n";
    for (const Op* op : block.ops) print_op(*op, indent + "  ");
    if (!block.yields.empty()) out_ << indent << "  yield " << show(block.yields) << '\n';
    if (block.condition) out_ << indent << "  while " << show(block.condition) << '\n';
    out_ << indent << '}';
  }

  void print_op(const Op& op, const std::string& indent) {
    out_ << indent;
    if (!op.results.empty()) out_ << show(op.results) << " = ";
    out_ << info(op.opcode).name;
    out_ << show_attrs(op);
    if (!op.operands.empty()) out_ << ' ' << show(op.operands);
    if (!op.text.empty()) out_ << ' ' << quote(op.text);
    out_ << " :";
    if (!op.results.empty()) {
      out_ << ' ' << join(op.results, ", ", [&](Value v) { return print(function_.type(v)); });
    }
    out_ << ' ' << print_loc(op.loc, function_.loc);
    for (const Block& region : op.regions) {
      out_ << " (" << show(region.args) << ')';
      print_block(region, indent);
    }
    out_ << '\n';
  }

  const Function& function_;
  ValueMap<int> numbers_;
  int next_number_ = 0;
  std::ostringstream out_;
};

}  // namespace

std::string print(const Type& type) {
  std::string text(name(type.dtype));
  if (!type.is_scalar()) text += cat('[', join(type.shape, "x"), ']');
  if (type.space != Space::UB) text += cat(" in ", name(type.space));
  return text;
}

std::string print(const Function& function) { return Printer(function).run(); }

}  // namespace piton::tile
