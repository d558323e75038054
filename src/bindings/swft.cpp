#include <nanobind/stl/tuple.h>

#include "bindings/bindings.h"
#include "bindings/stopper.h"
#include "frontend/swft/lower.h"
#include "frontend/swft/verify.h"
#include "ir/buffer/listing.h"
#include "passes/pipeline.h"
#include "runtime/device.h"
#include "support/error.h"

namespace piton::bindings {
namespace {

using passes::Options;
using swft::Stage;

std::shared_ptr<runtime::Kernel> compile_stage(const Stage& stage, const Target& target,
                                               const Options& options) {
  return std::make_shared<runtime::Kernel>(
      passes::compile(swft::lower(stage, *target.chip, options.loop_over_grid), target, options),
      target.chip, simd::default_kernels());
}

// Returns the IR after a pass. A stage never goes through the tile passes, so for those it prints
// as it was traced. It also does if it cannot be compiled as far as the pass.
std::string dump_stage(const Stage& stage, const Target& target, const Options& options,
                       std::string_view pass) {
  swft::verify(stage);
  try {
    buffer::Program lowered = swft::lower(stage, *target.chip, options.loop_over_grid);
    if (pass == kListing)
      return buffer::listing_of(passes::compile(std::move(lowered), target, options));
    passes::Ir ir = std::move(lowered);
    std::vector<std::string_view> names;
    if (pass != "bufferize") names = passes::passes_between(ir, "", pass);
    return passes::print_ir(passes::run_passes(std::move(ir), names, target, options));
  } catch (const Error&) {
    return swft::print(stage);
  }
}

}  // namespace

void bind_swft(nb::module_& module) {
  nb::class_<Stage>(module, "SwftStage")
      .def("__init__",
           [](Stage* self, std::string name, std::string_view file, int line, int64_t blocks) {
             new (self) Stage{std::move(name), Loc::at(file, line), blocks};
           })
      .def(
          "add_value",
          [](Stage& self, std::string dtype, std::string_view space, Shape shape, bool is_nz,
             std::optional<double> constant) {
            self.values.push_back({std::move(dtype), find_named<Space>(kSpaces, space),
                                   std::move(shape), is_nz, constant});
            return self.values.size() - 1;
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("add_param",
           [](Stage& self, std::string name, swft::ValueId value, bool is_split) {
             self.params.push_back({std::move(name), value, is_split});
           })
      .def("add_op",
           [](Stage& self, std::string name, std::vector<swft::ValueId> values,
              std::string_view attrs, std::string text, std::string_view file, int line) {
             Scanner in(attrs, "SWFT attributes");
             swft::Attrs parsed = swft::parse_attrs(in, name);
             self.ops.push_back({std::move(name), std::move(values), std::move(parsed),
                                 std::move(text), Loc::at(file, line)});
           })
      .def("compile", compile_stage, nb::call_guard<Compiling>())
      .def("dump_after", dump_stage, nb::call_guard<Compiling>());
}

}  // namespace piton::bindings
