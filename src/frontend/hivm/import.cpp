// This file finds the kernel in a module of HIVM, and imports its parameters and its body.
#include "frontend/hivm/import.h"

#include <algorithm>

#include "frontend/hivm/importer.h"
#include "frontend/hivm/launcher.h"
#include "ir/buffer/verify.h"
#include "support/scanner.h"

namespace piton::hivm {
namespace {

// The function of one kind of core. A mixed kernel has two.
struct Entry {
  const mlir::Operation* function;
  int core;
};

std::vector<Entry> find_entries(const mlir::Module& module, const Chip& chip, Loc file) {
  const mlir::Operation& root = module.root;
  if (root.name != "builtin.module" || root.regions.size() != 1 || root.regions[0].size() != 1)
    fail(Fault::Invalid, {}, file.file, ": expected a module of HIVM");
  std::vector<Entry> entries;
  for (const mlir::Operation& op : root.regions[0][0].ops) {
    if (op.name != "func.func" || !op.has("hacc.entry")) continue;
    if (op.regions.size() != 1 || op.regions[0].empty()) continue;
    const Loc loc = source_line(module, op.loc, file);
    if (chip.cores.size() == 1)
      fail(Fault::Unsupported, loc, "Piton cannot import HIVM for the ", chip.name);
    const std::string_view type = op.attr("hivm.func_core_type");
    const bool is_cube = type == "#hivm.func_core_type<AIC>";
    if (!is_cube && type != "#hivm.func_core_type<AIV>")
      fail(Fault::Unsupported, loc, "Piton cannot import a function with ", type, " from HIVM");
    const int core = chip.unit_of(is_cube ? Pipe::Cube : Pipe::Vector).core;
    if (std::ranges::count(entries, core, &Entry::core) > 0)
      fail(Fault::Unsupported, loc, "the HIVM has more than one kernel");
    entries.push_back({&op, core});
  }
  if (entries.empty()) fail(Fault::Invalid, {}, file.file, ": the module has no kernel in HIVM");
  return entries;
}

// Returns the constant that one of the functions for the launcher returns, or 0 if it is absent.
int64_t launcher_constant(const mlir::Module& module, std::string_view role, Loc loc) {
  for (const mlir::Operation& op : module.root.regions[0][0].ops) {
    if (!op.has("hacc.host_func_type") ||
        op.attr("hacc.host_func_type") != cat("#hacc.host_func_type<", role, '>')) {
      continue;
    }
    if (op.regions.size() != 1 || op.regions[0].size() != 1 || op.regions[0][0].ops.size() != 2 ||
        op.regions[0][0].ops[0].name != "arith.constant") {
      fail(Fault::Unsupported, loc, "Piton cannot import HIVM whose ", role, " is no constant");
    }
    return op.regions[0][0].ops[0].integer("value");
  }
  return 0;
}

// Returns, for each argument, the role for which the launcher adds it. That is empty for the rest.
std::vector<std::string_view> hidden_roles(const mlir::Operation& kernel) {
  constexpr std::string_view kMark = "#hacc.arg_type<";
  std::vector<std::string_view> roles;
  Scanner in(kernel.attr("arg_attrs"), "arg_attrs");
  in.expect("[");
  in.list("]", [&] {
    const std::string_view attrs = in.balanced(",]");
    const size_t mark = attrs.find(kMark);
    const std::string_view role =
        mark == std::string_view::npos ? "" : attrs.substr(mark + kMark.size());
    roles.push_back(role.substr(0, role.find('>')));
  });
  return roles;
}

// Returns all the arguments but the last ones, which describe the grid.
Values import_arguments(Importer& in, const mlir::Operation& kernel, int64_t workspace_bytes) {
  const mlir::Block& body = kernel.regions[0][0];
  const std::vector<std::string_view> roles = hidden_roles(kernel);
  const size_t for_grid = read_grid_changes(in);
  in.require_valid(roles.size() == body.args.size() && roles.size() >= for_grid,
                   "does not have the arguments of a Triton kernel");
  const size_t grid = roles.size() - for_grid;
  Values args;
  for (size_t i = 0; i < roles.size(); ++i) {
    const Type type = read_type(body.arg_types[i], in.loc);
    if (i >= grid) {
      in.require_valid(!type.space && type.dtype == DType::I32 && roles[i].empty(),
                       "does not end in the grid's size");
    } else if (roles[i] == "sync_block_lock") {
      args.emplace_back(Memref{Space::GM, DType::I8, {{DType::I64, buffer::kBarrierCounter}}});
    } else if (!roles[i].empty()) {
      args.emplace_back(Unavailable{cat("the launcher's argument ", roles[i])});
    } else {
      in.require_valid(!type.space || (type.space == Space::GM && type.shape.size() == 1),
                       "has an argument that is neither a scalar nor a pointer");
      std::string name = in.module.variable_at(body.arg_locs[i]);
      if (name.empty()) name = body.args[i];
      const ParamId param(in.program.params.size());
      const Scalar given{in.program.add_param({name, type.space.has_value()},
                                              type.space ? DType::I64 : type.dtype)};
      args.push_back(type.space ? Value(Memref{Space::GM, type.dtype, given, {}, param}) : given);
    }
  }
  const auto workspace = std::ranges::find(roles, "workspace");
  if (workspace_bytes != 0 && workspace != roles.end()) {
    const ParamId param(in.program.params.size());
    const Scalar given{in.program.add_param({"workspace", true}, DType::I64)};
    args[workspace - roles.begin()] = Memref{Space::GM, DType::I8, given, {}, param};
    in.program.workspace_bytes = workspace_bytes;
  }
  // Constants take registers too, so they can be made only after the last parameter. The launcher
  // does not pass the size of a tensor.
  for (Value& arg : args) {
    if (auto* pointer = std::get_if<Memref>(&arg)) {
      pointer->offset = in.index(0);
      pointer->sizes = {in.index(0)};
      pointer->strides = {in.index(1)};
    }
  }
  return args;
}

bool contains_op(const mlir::Operation& parent, std::string_view name) {
  for (const mlir::Region& region : parent.regions) {
    for (const mlir::Block& block : region) {
      for (const mlir::Operation& op : block.ops) {
        if (op.name == name || contains_op(op, name)) return true;
      }
    }
  }
  return false;
}

// Both Vector cores run a mixed kernel. Where the compiler could not share the work, its code keeps
// the second from storing. Code that cannot tell the two apart is taken to run on one.
void assign_cores(buffer::Program& program, const Chip& chip, const std::vector<Entry>& entries) {
  const int vector = chip.unit_of(Pipe::Vector).core;
  for (const Entry& entry : entries) program.cores[entry.core].instances = 1;
  if (entries.size() == 1) {
    if (entries[0].core == vector) program.blocks_per_ai_core = chip.vector_cores_per_ai_core();
    return;
  }
  const Entry& on_vector = *std::ranges::find(entries, vector, &Entry::core);
  if (!contains_op(*on_vector.function, "hivm.hir.get_sub_block_idx")) return;
  if (chip.vector_cores_per_ai_core() != 2) {
    fail(Fault::Unsupported, program.loc, "a mixed kernel in HIVM needs two Vector cores in an AI ",
         "Core, and the ", chip.name, " has ", chip.vector_cores_per_ai_core());
  }
  program.cores[vector].instances = program.vector_cores = 2;
  program.splits_subtiles = true;
}

std::string kernel_name(const mlir::Operation& function) {
  std::string name = function.string("sym_name");
  if (function.has("hivm.part_of_mix")) name = name.substr(0, name.rfind("_mix_ai"));
  return name;
}

}  // namespace

bool is_mlir(std::string_view text) {
  Scanner in(text, "IR");
  return in.peek() == '#' || in.peek() == '"' || in.next_word() == "module";
}

buffer::Program import_program(std::string_view text, const Chip& chip, std::string_view file) {
  if (text.starts_with("module ") || text.find("\nmodule ") != std::string_view::npos) {
    fail(Fault::Invalid, {}, file,
         ": Piton reads only MLIR's generic form. Convert the file with `bishengir-opt "
         "--mlir-print-op-generic --mlir-print-debuginfo`");
  }
  const mlir::Module module = mlir::read(text, file);
  const std::vector<Entry> entries = find_entries(module, chip, Loc::at(file, 1));
  const mlir::Operation& kernel = *entries[0].function;
  const Loc loc = source_line(module, kernel.loc, Loc::at(file, 1));

  buffer::Program program = buffer::empty_program(kernel_name(kernel), loc, chip);
  program.stage = buffer::Stage::Synchronised;
  program.imported = true;
  assign_cores(program, chip, entries);
  Importer in(program, chip, module);
  in.subject = "the kernel";
  if (launcher_constant(module, "infer_sync_block_lock_init_function", loc) != 0)
    in.unsupported("its locks do not start at 0");
  const Values args = import_arguments(
      in, kernel, launcher_constant(module, "infer_workspace_shape_function", loc));
  for (const auto& [function, core] : entries) {
    in.require_valid(function->regions[0][0].arg_types == kernel.regions[0][0].arg_types,
                     "has different arguments on its two kinds of core");
    in.start_core(core);
    in.held_locks = {in.variable(DType::I64)};
    in.assign(in.held_locks.variable, in.index(0));
    Values all = args;
    std::ranges::copy(grid_arguments(in), std::back_inserter(all));
    in.import_region(function->regions[0], all, "func.return");
  }
  finish(in);
  buffer::verify(program, chip);
  return program;
}

}  // namespace piton::hivm
