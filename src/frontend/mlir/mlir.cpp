#include "frontend/mlir/mlir.h"

#include "support/error.h"
#include "support/scanner.h"

namespace piton::mlir {
namespace {

constexpr std::string_view kWhat = "Triton IR";
constexpr int64_t kMaxResults = 4096;
constexpr int kMaxAliasDepth = 64;
constexpr size_t kMaxResultNameBytes = 1 << 20;  // of all the names that `%x:N` expands to

class Reader {
 public:
  explicit Reader(std::string_view text) : in_(text, kWhat) {}

  Module run() {
    Module module;
    while (in_.peek() != '\0') {
      if (in_.accept("#")) {
        const std::string_view alias = in_.word();
        in_.expect("=");
        module.aliases[alias] = read_loc();
      } else {
        if (!module.root.name.empty()) in_.reject("text follows the module");
        module.root = read_operation();
      }
    }
    return module;
  }

 private:
  std::string_view read_loc() {
    if (!in_.accept("loc(")) return {};
    const std::string_view loc = in_.balanced(")");
    in_.expect(")");
    return loc;
  }

  std::string_view read_type() { return in_.balanced(" ,)\n"); }

  Names read_types() {
    if (!in_.accept("(")) return {read_type()};
    Names types;
    in_.list(")", [&] { types.push_back(read_type()); });
    return types;
  }

  void read_attrs(Operation& op) {
    in_.list("}", [&] {
      const std::string_view key = in_.word();
      op.attrs[key] = in_.accept("=") ? in_.balanced(",}") : "";
    });
  }

  void read_results(Operation& op) {
    in_.expect("%");
    const std::string name(in_.word());
    if (!in_.accept(":")) {
      op.results.push_back(name);
      return;
    }
    const int64_t count = in_.integer();
    if (count < 1 || count > kMaxResults - std::ssize(op.results) ||
        count * name.size() > kMaxResultNameBytes) {
      in_.reject("too many results");
    }
    for (int64_t i = 0; i < count; ++i) op.results.push_back(name + '#' + std::to_string(i));
  }

  std::string read_use() {
    in_.expect("%");
    std::string name(in_.word());
    if (in_.accept("#")) name += '#' + std::to_string(in_.integer());
    return name;
  }

  void read_block_header(Block& block) {
    block.label = in_.word();
    if (in_.accept("(")) {
      in_.list(")", [&] {
        in_.expect("%");
        block.args.push_back(in_.word());
        in_.expect(":");
        block.arg_types.push_back(read_type());
        block.arg_locs.push_back(read_loc());
      });
    }
    in_.expect(":");
  }

  Region read_region() {
    const Scanner::Nested nested(in_);
    Region region;
    in_.expect("{");
    while (!in_.accept("}")) {
      if (in_.accept("^")) {
        read_block_header(region.emplace_back());
      } else {
        if (region.empty()) region.emplace_back();
        region.back().ops.push_back(read_operation());
      }
    }
    return region;
  }

  Operation read_operation() {
    Operation op;
    if (in_.peek() == '%') in_.list("=", [&] { read_results(op); });
    op.name = in_.quoted();
    in_.expect("(");
    in_.list(")", [&] { op.operands.push_back(read_use()); });
    if (in_.accept("[")) {
      in_.list("]", [&] {
        in_.expect("^");
        op.successors.push_back(in_.word());
      });
    }
    if (in_.accept("<{")) {
      read_attrs(op);
      in_.expect(">");
    }
    if (in_.accept("(")) in_.list(")", [&] { op.regions.push_back(read_region()); });
    if (in_.accept("{")) read_attrs(op);
    in_.expect(":");
    op.operand_types = read_types();
    in_.expect("->");
    op.result_types = read_types();
    op.loc = read_loc();
    if (op.operand_types.size() != op.operands.size() ||
        op.result_types.size() != op.results.size()) {
      in_.reject("the types of an op do not match its values");
    }
    return op;
  }

  Scanner in_;
};

}  // namespace

std::string_view Operation::attr(std::string_view attr) const {
  const auto found = attrs.find(attr);
  if (found == attrs.end()) fail(Fault::Invalid, {}, kWhat, ": ", name, " lacks '", attr, "'");
  return found->second;
}

int64_t Operation::integer(std::string_view key) const {
  const std::string_view text = attr(key);
  if (text == "true" || text == "false") return text == "true" ? 1 : 0;
  return Scanner(text, kWhat).integer();
}

std::vector<int64_t> Operation::integers(std::string_view key) const {
  Scanner in(attr(key), kWhat);
  in.expect("array<");
  in.word();
  std::vector<int64_t> values;
  if (in.accept(":")) in.list(">", [&] { values.push_back(in.integer()); });
  return values;
}

std::string Operation::string(std::string_view key) const {
  Scanner in(attr(key), kWhat);
  in.accept("@");
  return in.peek() == '"' ? in.quoted() : std::string(in.word());
}

Loc Module::resolve(std::string_view loc) const {
  for (int depth = 0; depth < kMaxAliasDepth; ++depth) {
    Scanner in(loc, kWhat);
    if (in.accept("#")) {
      const auto found = aliases.find(in.word());
      if (found == aliases.end()) break;
      loc = found->second;
      continue;
    }
    if (in.peek() != '"') break;
    const std::string text = in.quoted();
    if (in.accept(":")) return Loc::at(text, static_cast<int>(in.integer()));
    if (!in.accept("(")) break;
    loc = in.balanced(")");  // the form is "name"(location)
  }
  return {};
}

std::string Module::variable_at(std::string_view loc) const {
  if (Scanner in(loc, kWhat); in.accept("#")) {
    const auto found = aliases.find(in.word());
    if (found != aliases.end()) loc = found->second;
  }
  Scanner in(loc, kWhat);
  if (in.peek() != '"') return {};
  const std::string text = in.quoted();
  return in.peek() == ':' ? std::string() : text;
}

Module read(std::string_view text) { return Reader(text).run(); }

}  // namespace piton::mlir
