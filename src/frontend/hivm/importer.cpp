#include "frontend/hivm/importer.h"

#include "support/scanner.h"
#include "support/stop.h"

namespace piton::hivm {
namespace {

constexpr int kMaxLocationParts = 256;

void import_any_call(Importer& in, const mlir::Operation& op) {
  const std::string callee = op.string("callee");
  in.subject = "the routine " + callee;
  for (const auto import :
       {import_cube_call, import_lock_call, import_debug_call, import_libdevice_call}) {
    if (import(in, op, callee)) return in.define(op, {});
  }
  if ((in.control_bits & kAtomicTypeBits) != 0 && callee.starts_with("store_"))
    in.unsupported("the core's control register makes it an atomic");
  import_call(in, op);
}

const Handlers& all_handlers() {
  static const Handlers all = [] {
    Handlers handlers{{"func.call", import_any_call}};
    handlers.merge(scalar_handlers());
    handlers.merge(affine_handlers());
    handlers.merge(memref_handlers());
    handlers.merge(control_handlers());
    handlers.merge(sync_handlers());
    handlers.merge(debug_handlers());
    return handlers;
  }();
  return all;
}

// The HIVM may come from another machine, so a library is known by its folder's name alone.
bool is_in_library(std::string_view file) {
  return file.find("/triton/language/") != std::string_view::npos ||
         file.find("/piton/frontends/triton/") != std::string_view::npos;
}

struct SourcePlace {
  Loc line;
  std::string variable = {};
};

// This searches the parts of the location depth first, and so from a callee to its callers.
SourcePlace find_place(const mlir::Module& module, std::string_view loc, Loc fallback) {
  std::string variable;
  std::vector<std::string_view> parts{loc};
  for (int seen = 0; seen < kMaxLocationParts && !parts.empty(); ++seen) {
    Scanner in(parts.back(), "a location");
    parts.pop_back();
    if (in.accept("#")) {
      const auto found = module.aliases.find(in.word());
      if (found != module.aliases.end()) parts.push_back(found->second);
    } else if (in.accept("callsite(")) {
      const std::string_view callee = in.balanced(" ");
      in.expect("at");
      parts.insert(parts.end(), {in.balanced(")"), callee});
    } else if (in.accept("fused[")) {
      parts.push_back(in.balanced(",]"));
    } else if (in.peek() == '"') {
      const std::string text = in.quoted();
      if (in.accept("(")) {
        variable = text;
        parts.push_back(in.balanced(")"));
        continue;
      }
      // An op without a location of its own gets a line of the IR from the vendor's printer.
      const bool is_in_ir = text.ends_with(".mlir") && !fallback.file.ends_with(".mlir");
      if (in.accept(":") && !is_in_library(text) && !is_in_ir)
        return {Loc::at(text, in.small_integer()), variable};
      variable.clear();
    }
  }
  return {fallback};
}

}  // namespace

Loc source_line(const mlir::Module& module, std::string_view loc, Loc fallback) {
  return find_place(module, loc, fallback).line;
}

std::string variable_name(const mlir::Module& module, std::string_view loc) {
  return find_place(module, loc, {}).variable;
}

const mlir::Operation& Importer::import_region(const mlir::Region& region, const Values& args,
                                               std::string_view terminator) {
  if (region.size() > 1) unsupported("it has a region with several blocks");
  require_valid(
      !region.empty() && !region[0].ops.empty() && region[0].ops.back().name == terminator,
      cat("has a region that does not end in ", terminator));
  const mlir::Block& block = region[0];
  require_valid(block.args.size() == args.size(), "has a region with the wrong arguments");
  for (size_t i = 0; i < args.size(); ++i) values_[std::string(block.args[i])] = args[i];
  const std::string owner = subject;
  const Loc owner_loc = loc;
  const uint64_t atomic = control_bits & kAtomicTypeBits;
  const uint64_t control = control_bits;
  const size_t barriers = open_barriers.size();
  for (size_t i = 0; i + 1 < block.ops.size(); ++i) import_op(block.ops[i]);
  subject = owner;
  loc = owner_loc;
  // The importer follows these two in the order of the text, so each region must restore them.
  if ((control_bits & kAtomicTypeBits) != atomic || (atomic != 0 && control_bits != control))
    unsupported("it leaves the mode of atomics changed");
  if (open_barriers.size() != barriers) unsupported("it holds only one half of a barrier");
  return block.ops.back();
}

void Importer::import_op(const mlir::Operation& op) {
  subject = op.name;
  loc = source_line(module, op.loc, loc);
  stop_point(loc);
  const auto handler = all_handlers().find(op.name);
  if (handler == all_handlers().end()) unsupported("it does not know this op");
  handler->second(*this, op);
}

const Value& Importer::value(const mlir::Operation& op, size_t operand) const {
  require_valid(operand < op.operands.size(), "has too few operands");
  const auto found = values_.find(op.operands[operand]);
  if (found == values_.end())
    require_valid(false, cat("uses %", op.operands[operand], ", which is not defined"));
  return found->second;
}

Values Importer::values(const mlir::Operation& op, size_t first) const {
  Values found;
  for (size_t at = first; at < op.operands.size(); ++at) found.push_back(value(op, at));
  return found;
}

Scalar Importer::as_scalar(const Value& value) const {
  if (const auto* absent = std::get_if<Unavailable>(&value)) unsupported("it uses ", absent->what);
  require_valid(std::holds_alternative<Scalar>(value), "has a memref where it needs a scalar");
  return std::get<Scalar>(value);
}

Memref Importer::as_memref(const Value& value) const {
  if (const auto* absent = std::get_if<Unavailable>(&value)) unsupported("it uses ", absent->what);
  require_valid(std::holds_alternative<Memref>(value), "has a scalar where it needs a memref");
  return std::get<Memref>(value);
}

Scalar Importer::position(const mlir::Operation& op, size_t at) const {
  Scalar found = scalar(op, at);
  require_valid(found.operand.dtype == DType::I64, "needs an index");
  return found;
}

Type Importer::result_type(const mlir::Operation& op) const {
  require_valid(op.result_types.size() == 1, "needs one result");
  return read_type(op.result_types[0], loc);
}

void Importer::define(const mlir::Operation& op, const Values& results) {
  require_valid(op.results.size() == results.size(), "has the wrong number of results");
  for (size_t i = 0; i < results.size(); ++i) values_[op.results[i]] = results[i];
}

Scalar Importer::read(const Cell& cell) {
  Scalar value = variable(cell.variable.operand.dtype);
  assign(value, cell.variable);
  return value;
}

Scalar Importer::block_index() {
  return math(MathOp::Cast, DType::I64,
              {{{DType::I32, buffer::program_id_register(buffer::kBlockAxis)}}});
}

buffer::BufferId Importer::add_choice(Space space) {
  const buffer::BufferId choice = program.buffers.add({space, 0, "", loc});
  alternatives[choice] = {};
  return choice;
}

void Importer::add_alternative(buffer::BufferId choice, buffer::BufferId alternative) {
  buffer::Buffer& buffer = program.buffers[choice];
  buffer.bytes = std::max(buffer.bytes, program.buffers[alternative].bytes);
  if (alternative != choice) buffer.what = program.buffers[alternative].what;
  const Shape matrix = matrix_shapes[alternative];
  if (!alternatives[choice].empty() && matrix_shapes[choice] != matrix)
    unsupported("it chooses between matrices of different shapes");
  matrix_shapes[choice] = matrix;
  alternatives[choice].insert(alternative);
}

void Importer::switch_copy(const Memref& memref) {
  if (memref.space == Space::GM) return;
  switches.push_back({program.code.size(), memref.address.operand});
  emit({buffer::Op::Rotate, buffer::Operand::of_buffer(memref.buffer)}, Pipe::Scalar);
}

}  // namespace piton::hivm
