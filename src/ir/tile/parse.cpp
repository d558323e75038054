#include <algorithm>
#include <map>

#include "ir/locations.h"
#include "ir/tile/text.h"
#include "ir/tile/verify.h"
#include "support/error.h"
#include "support/scanner.h"

namespace piton::tile {
namespace {

// A constant's type follows its attributes in the text, so its word is kept until then.
struct AttrReader : AttrSyntax {
  using AttrSyntax::read;
  void read(Scanner& in, ConstantBits& /*constant*/) { constant_word = in.word(); }

  std::string_view constant_word;
};

class Parser {
 public:
  Parser(std::string_view text, std::string_view file) : in_(text, file), locations_(file) {}

  Function run() {
    const int line = in_.line();
    in_.expect("func");
    function_.properties = read_attrs<Properties>(in_, "func", kAllAttrs, AttrSyntax{});
    function_.name = in_.quoted();
    in_.expect("(");
    in_.list(")", [&] {
      const std::string_view value = read_name();
      const std::string name = in_.peek() == '"' ? in_.quoted() : std::string(value);
      function_.params.push_back({name, in_.accept("ptr")});
      in_.expect(":");
      function_.body.args.push_back(define(value, read_type()));
      if (in_.accept("aliases")) function_.params.back().same_memory_as = read_param();
    });
    function_.loc = locations_.read_header(in_, line);
    read_block(function_.body);
    if (in_.peek() != '\0')
      in_.reject("text follows the function, but a file holds only one kernel");
    try {
      verify(function_);
    } catch (const InvalidFunction& error) {
      in_.reject_at(error.culprit != nullptr ? lines_.at(error.culprit) : line, error.what());
    }
    return std::move(function_);
  }

 private:
  template <class Enum, class Table>
  Enum look_up(const Table& table, std::string_view word, const char* what) {
    const auto found = find_named<Enum>(table, word);
    if (!found) in_.reject(cat("unknown ", what, " '", word, "'"));
    return *found;
  }

  std::string_view read_name() {
    in_.expect("%");
    return in_.word();
  }

  Value define(std::string_view name, Type type) {
    const Value value = function_.add_value(std::move(type));
    if (!values_.emplace(name, value).second) in_.reject(cat('%', name, " is defined twice"));
    return value;
  }

  Value read_use() {
    if (in_.accept("_")) return {};
    const std::string_view name = read_name();
    const auto found = values_.find(name);
    if (found == values_.end()) in_.reject(cat('%', name, " is not defined"));
    return found->second;
  }

  Values read_uses() {
    Values uses;
    do {
      uses.push_back(read_use());
    } while (in_.accept(","));
    return uses;
  }

  Type read_type() {
    Type type{look_up<DType>(kDTypes, in_.word(), "type")};
    if (in_.accept("[")) {
      do {
        type.shape.push_back(in_.integer());
      } while (in_.accept("x"));
      in_.expect("]");
    }
    if (in_.accept("in ")) type.space = look_up<Space>(kSpaces, in_.word(), "memory");
    return type;
  }

  ConstantBits constant(std::string_view word, const std::vector<Type>& types) {
    if (types.empty()) in_.reject("a constant needs a result");
    const std::optional<int64_t> bits = parse_constant(word, types[0].dtype);
    if (!bits) in_.reject(cat("'", word, "' is not a number of type ", name(types[0].dtype)));
    return {*bits};
  }

  ParamId read_param() {
    const Values& params = function_.body.args;
    return ParamId(std::ranges::find(params, read_use()) - params.begin());
  }

  void read_block(Block& block) {
    const Scanner::Nested nested(in_);
    in_.expect("{");
    while (!in_.accept("}")) {
      if (in_.accept("yield")) {
        block.yields = read_uses();
      } else if (in_.accept("while")) {
        block.condition = read_use();
      } else {
        block.ops.push_back(&read_op());
      }
    }
  }

  // A region's arguments take their types from the op's operands.
  void read_region(Op& op) {
    std::vector<std::string_view> names;
    in_.list(")", [&] { names.push_back(read_name()); });
    Block& region = op.regions.emplace_back();
    for (size_t i = 0; i < names.size(); ++i) {
      const size_t like = op.opcode == Opcode::For && i > 0 ? i + 2 : i;
      if (like >= op.operands.size() || !op.operands[like]) in_.reject("too many arguments");
      region.args.push_back(define(names[i], function_.type(op.operands[like])));
    }
    read_block(region);
  }

  const Op& read_op() {
    const int line = in_.line();
    std::vector<std::string_view> names;
    if (in_.peek() == '%') in_.list("=", [&] { names.push_back(read_name()); });
    Op op{look_up<Opcode>(kOpcodes, in_.word(), "op")};
    AttrReader reader;
    op.attrs = read_attrs<Attrs>(in_, info(op.opcode).name, info(op.opcode).attrs, reader);
    if (in_.peek() == '%' || in_.peek() == '_') op.operands = read_uses();
    if (in_.peek() == '"') op.text = in_.quoted();
    in_.expect(":");
    std::vector<Type> types;
    for (size_t i = 0; i < names.size(); ++i) {
      if (i > 0) in_.expect(",");
      types.push_back(read_type());
    }
    if (op.opcode == Opcode::Const) op.attrs.value = constant(reader.constant_word, types);
    op.loc = locations_.read(in_, line);
    while (in_.accept("(")) read_region(op);
    for (size_t i = 0; i < names.size(); ++i) op.results.push_back(define(names[i], types[i]));
    const Op& added = function_.add_op(std::move(op));
    lines_[&added] = line;
    return added;
  }

  Scanner in_;
  LocationReader locations_;
  Function function_;
  std::map<const Op*, int> lines_;  // of the text, for the verifier's complaints
  std::map<std::string_view, Value> values_;
};

}  // namespace

Attrs parse_attrs(Scanner& in, Opcode opcode) {
  return read_attrs<Attrs>(in, info(opcode).name, info(opcode).attrs, AttrReader{});
}

Function parse(std::string_view text, std::string_view file) { return Parser(text, file).run(); }

}  // namespace piton::tile
