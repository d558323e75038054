// This file binds the checker, and the variants of a kernel that it runs.
#include "bindings/bindings.h"
#include "bindings/stopper.h"
#include "check/checker.h"
#include "check/variants.h"

namespace piton::bindings {
namespace {

using check::Checker;
using check::TrackedKernel;
using check::WrittenBytes;
using namespace nb::literals;

}  // namespace

void bind_check(nb::module_& module) {
  nb::class_<WrittenBytes>(module, "WrittenBytes", nb::is_weak_referenceable())
      .def(nb::init<int64_t, int64_t>())
      .def_prop_ro("is_complete", &WrittenBytes::is_complete)
      .def_prop_rw(
          "bits",
          [](WrittenBytes& self) { return nb::bytes(self.bits().data(), self.bits().size()); },
          [](WrittenBytes& self, const nb::bytes& bits) {
            std::copy_n(bits.c_str(), std::min(bits.size(), self.bits().size()),
                        self.bits().data());
          })
      .def("mark_view", &WrittenBytes::mark_view);

  nb::class_<TrackedKernel>(module, "TrackedKernel").def_ro("binary", &TrackedKernel::binary);
  module.def("compile_tracked", check::compile_tracked, nb::call_guard<Compiling>());
  module.def("compile_as_vendor", check::compile_as_vendor, nb::call_guard<Compiling>());

  using Records = std::vector<std::shared_ptr<WrittenBytes>>;
  const nb::class_<execute::Watcher> watcher(module, "Watcher");
  nb::class_<Checker, execute::Watcher>(module, "Checker")
      .def(
          "__init__",
          [](Checker* self, const runtime::Kernel& kernel, check::Spans spans,
             Records uninitialised, bool between_programs) {
            new (self) Checker(kernel.program, std::move(spans),
                               {between_programs, true, {}, std::move(uninitialised)});
          },
          "kernel"_a, "spans"_a, "uninitialised"_a, "between_programs"_a = true,
          nb::keep_alive<1, 2>())
      .def(
          "__init__",
          [](Checker* self, const TrackedKernel& kernel, check::Spans spans,
             Records uninitialised) {
            new (self) Checker(kernel.binary->program, std::move(spans),
                               {false, false, kernel.sites, std::move(uninitialised)});
          },
          nb::keep_alive<1, 2>())
      .def("raise_finding", &Checker::throw_finding)
      .def("unmarked", &Checker::unmarked);
}

}  // namespace piton::bindings
