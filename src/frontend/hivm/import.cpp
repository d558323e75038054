// This file finds the kernel in a module of HIVM, and imports its parameters and its body.
#include "frontend/hivm/import.h"

#include "frontend/hivm/importer.h"
#include "ir/buffer/verify.h"
#include "support/scanner.h"

namespace piton::hivm {
namespace {

// The launcher passes the size of the grid on each axis after the kernel's own arguments.
constexpr size_t kGridArguments = 3;

const mlir::Operation& find_kernel(const mlir::Module& module, Loc file) {
  const mlir::Operation& root = module.root;
  if (root.name != "builtin.module" || root.regions.size() != 1 || root.regions[0].size() != 1)
    fail(Fault::Invalid, {}, file.file, ": expected a module of HIVM");
  const mlir::Operation* kernel = nullptr;
  for (const mlir::Operation& op : root.regions[0][0].ops) {
    if (op.name != "func.func" || !op.has("hacc.entry")) continue;
    const Loc loc = source_line(module, op.loc, file);
    if (op.attr("hivm.func_core_type") != "#hivm.func_core_type<AIV>") {
      fail(Fault::Unsupported, loc, "Piton imports only Vector kernels from HIVM, and ",
           op.string("sym_name"), " uses the Cube");
    }
    if (kernel != nullptr) fail(Fault::Unsupported, loc, "the HIVM has more than one kernel");
    kernel = &op;
  }
  if (kernel == nullptr || kernel->regions.size() != 1 || kernel->regions[0].empty())
    fail(Fault::Invalid, {}, file.file, ": the module has no kernel in HIVM");
  return *kernel;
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

Values import_arguments(Importer& in, const mlir::Operation& kernel) {
  const mlir::Block& body = kernel.regions[0][0];
  const std::vector<std::string_view> roles = hidden_roles(kernel);
  in.require_valid(roles.size() == body.args.size() && roles.size() >= kGridArguments,
                   "does not have the arguments of a Triton kernel");
  const size_t grid = roles.size() - kGridArguments;
  Values args;
  for (size_t i = 0; i < roles.size(); ++i) {
    const Type type = read_type(body.arg_types[i], in.loc);
    if (roles[i] == "sync_block_lock") {
      args.emplace_back(Memref{Space::GM, DType::I8, {{DType::I64, buffer::kBarrierCounter}}});
    } else if (!roles[i].empty()) {
      args.emplace_back(Unavailable{cat("the launcher's argument ", roles[i])});
    } else if (i >= grid) {
      in.require_valid(!type.space && type.dtype == DType::I32, "does not end in the grid's size");
      const auto axis = static_cast<int64_t>(i - grid);
      args.emplace_back(Scalar{{DType::I32, buffer::num_programs_register(axis)}});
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
  const mlir::Operation& kernel = find_kernel(module, Loc::at(file, 1));
  const Loc loc = source_line(module, kernel.loc, Loc::at(file, 1));
  if (chip.cores.size() == 1)
    fail(Fault::Unsupported, loc, "Piton cannot import HIVM for the ", chip.name);

  buffer::Program program = buffer::empty_program(kernel.string("sym_name"), loc, chip);
  program.stage = buffer::Stage::Synchronised;
  program.imported = true;
  program.blocks_per_ai_core = chip.vector_cores_per_ai_core();
  Importer in(program, chip, module);
  program.cores[in.core].instances = 1;
  in.subject = "the kernel";
  in.import_region(kernel.regions[0], import_arguments(in, kernel), "func.return");
  finish(in);
  buffer::verify(program, chip);
  return program;
}

}  // namespace piton::hivm
