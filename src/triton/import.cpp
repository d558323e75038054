#include "triton/import.h"

#include <algorithm>

#include "base/scanner.h"
#include "triton/importer.h"

namespace piton::triton {
namespace {

constexpr int kMaxInlineDepth = 400;

const Handlers& handlers() {
  static const Handlers all = [] {
    Handlers merged = arithmetic_handlers();
    merged.merge(control_handlers());
    merged.merge(memory_handlers());
    merged.merge(reduction_handlers());
    merged.merge(tile_handlers());
    return merged;
  }();
  return all;
}

const std::vector<Operation>& top_level(const mlir::Module& module) {
  if (module.root.regions.size() != 1 || module.root.regions[0].size() != 1) {
    fail(Fault::Invalid, {}, "Triton IR: expected one module");
  }
  return module.root.regions[0][0].ops;
}

}  // namespace

Importer::Importer(const mlir::Module& module, const std::vector<std::string>& library,
                   ir::Builder& builder)
    : b(builder), module_(module), library_(library) {
  for (const Operation& function : top_level(module)) {
    functions_[function.string("sym_name")] = &function;
  }
}

SourceType Importer::parse_type(std::string_view text) const {
  Scanner in(text, "Triton type");
  SourceType parsed;
  parsed.is_window = in.accept("!tt.ptr<tensor<") || in.accept("!tt.tensordesc<tensor<");
  if (parsed.is_window || in.accept("tensor<")) {
    for (int64_t elements = 1; in.peek() >= '0' && in.peek() <= '9'; in.expect("x")) {
      const int64_t extent = parsed.type.shape.emplace_back(in.integer());
      if (extent <= 0 || extent > kMaxTileElements / elements) {
        fail(Fault::Limit, b.loc, "a tile must have 1 to ", kMaxTileElements, " elements");
      }
      elements *= extent;
    }
  }
  const bool is_pointer = in.accept("!tt.ptr<");
  if (is_pointer && in.peek() == '!') return {{DType::I64, parsed.type.shape}, DType::I64};
  std::string_view element = in.word();
  if (element.starts_with("si") || element.starts_with("ui")) element.remove_prefix(1);
  const auto dtype = find_named<DType>(kDTypes, element);
  if (!dtype) {
    unsupported("this chip has no ", element == "f64" ? "fp64" : element, " type; use ",
                element == "f64" ? "fp32" : "fp16, bf16 or int8");
  }
  parsed.type.dtype = is_pointer ? DType::I64 : *dtype;
  if (is_pointer) parsed.pointee = dtype;
  return parsed;
}

ir::Type Importer::result_type(const Operation& op, size_t index) const {
  return parse_type(op.result_types.at(index)).type;
}

const Values& Importer::parts(const Operation& op, size_t index) const {
  const auto found = scope_.find(op.operands.at(index));
  if (found == scope_.end()) {
    fail(Fault::Invalid, b.loc, "Triton IR: %", op.operands[index], " is not defined");
  }
  return found->second;
}

Values Importer::operands(const Operation& op, size_t first) const {
  Values flat;
  for (size_t i = first; i < op.operands.size(); ++i) {
    const Values& more = parts(op, i);
    flat.insert(flat.end(), more.begin(), more.end());
  }
  return flat;
}

template <class Names>
void Importer::bind(const Names& names, const mlir::Names& types, const Values& flat) {
  auto next = flat.begin();
  for (size_t i = 0; i < names.size(); ++i) {
    const SourceType type = parse_type(types[i]);
    const auto count = static_cast<ptrdiff_t>(type.is_window ? window_parts(type.type.rank()) : 1);
    if (flat.end() - next < count) fail(Fault::Invalid, b.loc, "Triton IR: too few values");
    scope_[names[i]] = {next, next + count};
    next += count;
  }
}

void Importer::define_all(const Operation& op, const Values& flat) {
  bind(op.results, op.result_types, flat);
}

void Importer::locate(const Operation& op) {
  const Loc loc = module_.resolve(op.loc);
  const auto holds = [&](const std::string& folder) { return loc.file.starts_with(folder); };
  if (!loc.file.empty() && std::ranges::none_of(library_, holds)) b.loc = loc;
}

void Importer::translate(const Operation& op) {
  const auto found = handlers().find(op.name);
  if (found == handlers().end()) unsupported("the op ", op.name, " is not supported");
  found->second(*this, op);
}

Values Importer::jump(const mlir::Region& region, std::string_view label) {
  const auto target = std::ranges::find(region, label, &mlir::Block::label);
  if (target == region.end()) fail(Fault::Invalid, b.loc, "Triton IR: no block ^", label);
  return run_block(region, *target, {});
}

// Triton only jumps to return early, so the blocks form a graph without cycles, and each side of a
// conditional jump can take its own copy of the rest of the function.
Values Importer::run_block(const mlir::Region& region, const mlir::Block& block,
                           const Values& args) {
  if (++depth_ > kMaxInlineDepth)
    fail(Fault::Limit, b.loc, "calls and early returns nest too deeply");
  if (block.ops.empty()) fail(Fault::Invalid, b.loc, "Triton IR: a block has no end");
  bind(block.args, block.arg_types, args);
  for (const Operation& op : block.ops) {
    locate(op);
    if (&op != &block.ops.back()) translate(op);
  }
  const Operation& last = block.ops.back();
  Values results = operands(last);
  if (last.name == "cf.br") {
    const auto target = std::ranges::find(region, last.successors.at(0), &mlir::Block::label);
    results = target == region.end() ? jump(region, last.successors[0])
                                     : run_block(region, *target, results);
  } else if (last.name == "cf.cond_br") {
    results = b.branch(results.at(0),
                       [&](bool taken) { return jump(region, last.successors.at(taken ? 0 : 1)); });
  }
  --depth_;
  return results;
}

Values Importer::inline_region(const mlir::Region& region, const Values& args) {
  if (region.empty()) return {};
  const Loc caller = b.loc;
  Values results = run_block(region, region[0], args);
  b.loc = caller;
  return results;
}

Values Importer::call(const Operation& op) {
  const auto callee = functions_.find(op.string("callee"));
  if (callee == functions_.end()) unsupported("the function ", op.string("callee"), " has no body");
  const Values args = operands(op);
  auto outer = std::exchange(scope_, {});
  Values results = inline_region(callee->second->regions.at(0), args);
  scope_ = std::move(outer);
  return results;
}

ir::Function Importer::combiner_of(const Operation& op) {
  ir::Builder apart("combiner", b.loc);
  Values args;
  for (size_t i = 0; i < 2 * op.operands.size(); ++i) {
    args.push_back(apart.add_param({}, b.type(operand(op, i % op.operands.size())).dtype));
  }
  const Values results = Importer(module_, library_, apart).inline_region(op.regions.at(0), args);
  ir::Function combiner = apart.finish();
  combiner.body.yields = results;
  return combiner;
}

void Importer::import_kernel(const Operation& function) {
  const mlir::Region& body = function.regions.at(0);
  Values args;
  for (size_t i = 0; i < body.at(0).args.size(); ++i) {
    const SourceType type = parse_type(body[0].arg_types[i]);
    const std::string name(body[0].args[i]);
    const DType dtype = type.is_window ? DType::I64 : type.type.dtype;
    args.push_back(b.add_param({name, type.is_window || type.pointee.has_value()}, dtype));
    // The launcher passes every part of a descriptor that was made on the host.
    for (size_t part = 1; type.is_window && part < window_parts(type.type.rank()); ++part) {
      args.push_back(b.add_param({cat(name, '.', part)}, DType::I64));
    }
  }
  inline_region(body, args);
}

ir::Function import_kernel(std::string_view text, const std::vector<std::string>& library) {
  const mlir::Module module = mlir::read(text);
  for (const Operation& function : top_level(module)) {
    if (function.string("sym_visibility") != "public") continue;
    ir::Builder builder(function.string("sym_name"), module.resolve(function.loc));
    Importer(module, library, builder).import_kernel(function);
    return builder.finish();
  }
  fail(Fault::Invalid, {}, "Triton IR: the module has no kernel");
}

}  // namespace piton::triton
