#include "frontend/triton/import.h"

#include <algorithm>
#include <array>
#include <span>

#include "frontend/triton/importer.h"
#include "ir/tile/verify.h"
#include "support/scanner.h"
#include "support/stop.h"

namespace piton::triton {
namespace {

constexpr int kMaxInlineDepth = 400;
// The number of Triton ops to translate is limited too. Nested calls can double it at each level
// without reaching the limit on tile ops, since the builder reuses equal ops.
constexpr int64_t kMaxSteps = 1 << 22;
constexpr int64_t kStepsBetweenStops = 1024;

const Handlers& handlers() {
  static const Handlers all = [] {
    Handlers merged = arithmetic_handlers();
    merged.merge(control_handlers());
    merged.merge(map_handlers());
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

// Returns a parameter's name. MLIR garbles a name that is not ASCII, but its location has the
// original.
std::string param_name(const mlir::Module& module, const mlir::Block& entry, size_t index) {
  const std::string given = module.variable_at(entry.arg_locs[index]);
  const bool is_ascii = std::ranges::all_of(given, [](uint8_t byte) { return byte < 0x80; });
  return is_ascii ? std::string(entry.args[index]) : given;
}

// Returns whether an op may run for lanes that do not reach it, and ends after a known time.
bool runs_on_lanes(const Operation& op) {
  constexpr std::array<std::string_view, 7> kOthers{"tt.load",       "tt.store",  "tt.atomic_rmw",
                                                    "tt.atomic_cas", "tt.assert", "tt.print",
                                                    "scf.while"};
  return std::ranges::count(kOthers, op.name) == 0;
}

}  // namespace

Importer::Importer(Import& shared, tile::Builder& builder) : b(builder), shared_(shared) {
  b.verifies = true;
}

void Importer::require(bool holds, const Operation& op, std::string_view complaint) const {
  if (!holds) fail(Fault::Invalid, b.loc, "Triton IR: ", op.name, ' ', complaint);
}

void Importer::notice(std::string text) const {
  if (shared_.notices != nullptr) shared_.notices->push_back({b.loc, std::move(text)});
}

SourceType Importer::parse_type(std::string_view text) const {
  Scanner in(text, "Triton type");
  SourceType parsed;
  parsed.is_window = in.accept("!tt.ptr<tensor<") || in.accept("!tt.tensordesc<tensor<");
  if (parsed.is_window || in.accept("tensor<")) {
    for (int64_t elements = 1; in.peek() >= '0' && in.peek() <= '9'; in.expect("x")) {
      const int64_t extent = parsed.type.shape.emplace_back(in.integer());
      if (extent <= 0 || extent > kMaxTileElements / elements) {
        fail(Fault::Limit, b.loc, "a tile must have 1 to ", kMaxTileElements,
             " elements. Use smaller tiles, and loop over them");
      }
      elements *= extent;
    }
  }
  if (!lanes_.empty()) {
    if (!parsed.type.is_scalar()) unsupported("tl.map_elementwise's function must not make tiles");
    parsed.type.shape = lanes_;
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

tile::Type Importer::result_type(const Operation& op, size_t index) const {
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
    if (!lanes_.empty()) scope_[names[i]] = {b.broadcast(*next, lanes_)};
    next += count;
  }
}

void Importer::note_initial_values(const Values& args, const Values& operands) {
  for (size_t back = 1; back < args.size(); ++back)
    initial_values_[args[args.size() - back]] = initial_value(operands[operands.size() - back]);
}

Value Importer::initial_value(Value value) const {
  const auto found = initial_values_.find(value);
  return found == initial_values_.end() ? value : found->second;
}

void Importer::define_all(const Operation& op, const Values& flat) {
  bind(op.results, op.result_types, flat);
}

void Importer::locate(const Operation& op) {
  const Loc loc = shared_.module.resolve(op.loc);
  const auto holds = [&](const std::string& folder) { return loc.file.starts_with(folder); };
  if (!loc.file.empty() && std::ranges::none_of(shared_.library, holds)) b.loc = loc;
}

void Importer::translate(const Operation& op) {
  const auto found = handlers().find(op.name);
  if (found == handlers().end()) unsupported("the op ", op.name, " is not supported");
  if (!lanes_.empty() && !runs_on_lanes(op))
    unsupported("tl.map_elementwise's function cannot use ", op.name);
  try {
    found->second(*this, op);
  } catch (const std::out_of_range&) {
    require(false, op, "lacks an operand, a result or a region, or has an unknown attribute");
  }
}

Values Importer::jump(const mlir::Region& region, std::string_view label, const Values& args) {
  const auto target = std::ranges::find(region, label, &mlir::Block::label);
  if (target == region.end()) fail(Fault::Invalid, b.loc, "Triton IR: no block ^", label);
  return run_block(region, *target, args);
}

// Triton only jumps to return early, so the blocks form a graph without cycles, and each side of a
// conditional jump can take its own copy of the rest of the function.
Values Importer::run_block(const mlir::Region& region, const mlir::Block& block,
                           const Values& args) {
  if (++shared_.depth > kMaxInlineDepth)
    fail(Fault::Limit, b.loc,
         "calls and early returns nest too deeply. Use tl.where in place of early returns");
  if (block.ops.empty()) fail(Fault::Invalid, b.loc, "Triton IR: a block has no end");
  bind(block.args, block.arg_types, args);
  for (const Operation& op : block.ops) {
    locate(op);
    if (shared_.steps % kStepsBetweenStops == kStepsBetweenStops - 1) stop_point(b.loc);
    if (++shared_.steps > kMaxSteps) {
      fail(Fault::Limit, b.loc, "the kernel has more than ", kMaxSteps,
           " ops once its calls are "
           "inlined. Use a run-time loop in place of recursion or unrolling");
    }
    if (&op != &block.ops.back()) translate(op);
  }
  const Operation& last = block.ops.back();
  Values results = operands(last);
  if (last.name == "cf.br") {
    require(last.successors.size() == 1, last, "needs one block to go to");
    results = jump(region, last.successors[0], results);
  } else if (last.name == "cf.cond_br") {
    require(last.successors.size() == 2 && !results.empty(), last,
            "needs a condition and two blocks");
    results = branch(results[0],
                     [&](bool taken) { return jump(region, last.successors[taken ? 0 : 1], {}); });
  }
  --shared_.depth;
  return results;
}

Values Importer::inline_region(const mlir::Region& region, const Values& args) {
  if (region.empty()) return {};
  const Loc caller = b.loc;
  Values results = run_block(region, region[0], args);
  b.loc = caller;
  return results;
}

Values Importer::inline_for_lanes(const mlir::Region& region, const Values& tiles) {
  Shape outer = std::exchange(lanes_, b.type(tiles.at(0)).shape);
  Values results = inline_region(region, tiles);
  lanes_ = std::move(outer);
  return results;
}

Values Importer::branch(Value condition, const std::function<Values(bool taken)>& side) {
  if (lanes_.empty()) return b.branch(condition, side);
  Values chosen = side(true);
  const Values otherwise = side(false);
  for (size_t i = 0; i < chosen.size(); ++i)
    chosen[i] = b.math(MathOp::Select, {condition, chosen[i], otherwise.at(i)});
  return chosen;
}

Value Importer::uniform(Value value) const {
  if (lanes_.empty()) return value;
  const Value shared = b.function().unbroadcast(value);
  if (!b.type(shared).is_scalar())
    unsupported("in tl.map_elementwise, a loop's bounds must not depend on the elements");
  return shared;
}

Values Importer::call(const Operation& op) {
  const auto callee = shared_.functions.find(op.string("callee"));
  if (callee == shared_.functions.end())
    unsupported("the function ", op.string("callee"), " has no body");
  const Values args = operands(op);
  auto outer = std::exchange(scope_, {});
  Values results = inline_region(callee->second->regions.at(0), args);
  scope_ = std::move(outer);
  return results;
}

tile::Function Importer::combiner_of(const Operation& op) {
  tile::Builder apart("combiner", b.loc);
  Values args;
  for (size_t i = 0; i < 2 * op.operands.size(); ++i) {
    args.push_back(apart.add_param({}, b.type(operand(op, i % op.operands.size())).dtype));
  }
  const Values results = Importer(shared_, apart).inline_region(op.regions.at(0), args);
  tile::Function combiner = apart.finish();
  combiner.body.yields = results;
  tile::verify(combiner);
  require(std::ranges::equal(
              results, std::span(args).first(op.operands.size()),
              [&](Value made, Value given) { return combiner.type(made) == combiner.type(given); }),
          op, "needs a combiner that gives one element for each operand");
  return combiner;
}

void Importer::import_kernel(const Operation& function) {
  require(!function.regions.empty() && !function.regions[0].empty(), function, "has no body");
  const mlir::Region& body = function.regions[0];
  Values args;
  for (size_t i = 0; i < body[0].args.size(); ++i) {
    const SourceType type = parse_type(body[0].arg_types[i]);
    const std::string name = param_name(shared_.module, body[0], i);
    require(type.is_window || type.type.is_scalar(), function, "takes a tile");
    const DType dtype = type.is_window ? DType::I64 : type.type.dtype;
    args.push_back(b.add_param({name, type.is_window || type.pointee.has_value()}, dtype));
    // A descriptor that was made on the host arrives as one argument for each of its parts.
    for (size_t part = 1; type.is_window && part < window_parts(type.type.rank()); ++part) {
      args.push_back(b.add_param({cat(name, '.', part)}, DType::I64));
    }
  }
  inline_region(body, args);
}

tile::Function import_kernel(std::string_view text, const std::vector<std::string>& library,
                             std::vector<Notice>* notices, bool marks_outside) {
  const mlir::Module module = mlir::read(text, "Triton IR");
  Import shared{module, library, notices, marks_outside};
  for (const Operation& function : top_level(module))
    shared.functions[function.string("sym_name")] = &function;
  for (const Operation& function : top_level(module)) {
    if (function.string("sym_visibility") != "public") continue;
    tile::Builder builder(function.string("sym_name"), module.resolve(function.loc));
    Importer(shared, builder).import_kernel(function);
    tile::Function kernel = builder.finish();
    tile::verify(kernel);
    return kernel;
  }
  fail(Fault::Invalid, {}, "Triton IR: the module has no kernel");
}

}  // namespace piton::triton
