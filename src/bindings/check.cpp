#include "bindings/bindings.h"
#include "bindings/stopper.h"
#include "check/checker.h"
#include "compile/pipeline.h"
#include "runtime/device.h"

namespace piton::bindings {
namespace {

using check::Checker;
using check::WrittenBytes;

struct CheckedKernel {
  std::shared_ptr<runtime::Kernel> binary;
  std::vector<check::Site> sources;
  std::vector<check::Site> sinks;
};

// It is never timed, so it is compiled plainly, with a block for each program and room for shadows.
CheckedKernel compile_checked(const ir::Function& function, const Chip& chip,
                              const compile::Options& asked, const std::set<int>& unwritten) {
  const compile::Options options{.multibuffer = false,
                                 .subtile = false,
                                 .order_gm_between_cores = asked.order_gm_between_cores,
                                 .aliases = asked.aliases,
                                 .allow_overflow = true};
  auto roomy = std::make_shared<Chip>(chip);
  if (asked.loop_over_grid) roomy->max_blocks = INT32_MAX;
  check::Tracked tracked = check::track_undefined(function, unwritten);
  return {std::make_shared<runtime::Kernel>(compile::compile(tracked.function, *roomy, options),
                                            roomy, simd::default_kernels()),
          std::move(tracked.sources), std::move(tracked.sinks)};
}

}  // namespace

void bind_check(nb::module_& module) {
  nb::class_<WrittenBytes>(module, "WrittenBytes", nb::is_weak_referenceable())
      .def(nb::init<int64_t, int64_t>())
      .def_prop_ro("is_complete", &WrittenBytes::is_complete)
      .def("mark_view", &WrittenBytes::mark_view);

  // A kernel with no tile IR is checked as it is, for stray accesses and races.
  nb::class_<CheckedKernel>(module, "CheckedKernel")
      .def("__init__",
           [](CheckedKernel* self, std::shared_ptr<runtime::Kernel> binary) {
             new (self) CheckedKernel{std::move(binary)};
           })
      .def_ro("binary", &CheckedKernel::binary);
  module.def("compile_checked", compile_checked, nb::call_guard<Compiling>());

  const nb::class_<execute::Watcher> watcher(module, "Watcher");
  nb::class_<Checker, execute::Watcher>(module, "Checker")
      .def("__init__",
           [](Checker* self, const CheckedKernel& kernel, Checker::Spans spans,
              std::vector<std::shared_ptr<WrittenBytes>> uninitialised) {
             new (self)
                 Checker(kernel.sources, kernel.sinks, std::move(spans), std::move(uninitialised));
           })
      .def("raise_finding", &Checker::throw_finding);
}

}  // namespace piton::bindings
