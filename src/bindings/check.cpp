#include "bindings/bindings.h"
#include "bindings/stopper.h"
#include "check/checker.h"
#include "passes/pipeline.h"
#include "runtime/device.h"

namespace piton::bindings {
namespace {

using check::Checker;
using check::WrittenBytes;
using namespace nb::literals;

// A kernel that follows its undefined values.
struct TrackedKernel {
  std::shared_ptr<runtime::Kernel> binary;
  check::Sites sites;
};

// The kernels that only the checker runs have a block for each program, however many there are.
std::shared_ptr<runtime::Kernel> for_checker(buffer::Program program, const Chip& chip) {
  auto unlimited = std::make_shared<Chip>(chip);
  unlimited->max_blocks = INT32_MAX;
  return std::make_shared<runtime::Kernel>(std::move(program), unlimited, simd::default_kernels());
}

// It is never timed, so it is compiled plainly, and with room for the shadows.
std::optional<TrackedKernel> compile_tracked(const tile::Function& function, const Chip& chip,
                                             const passes::Options& asked,
                                             const std::set<int>& unwritten) {
  check::Tracked tracked = check::track_undefined(function, unwritten);
  if (tracked.sites.sinks.empty()) return std::nullopt;
  const passes::Options options{.multibuffer = false,
                                .subtile = false,
                                .order_gm_between_cores = asked.order_gm_between_cores,
                                .aliases = asked.aliases,
                                .allow_overflow = true};
  return TrackedKernel{for_checker(passes::compile(tracked.function, chip, options), chip),
                       std::move(tracked.sites)};
}

// The program with the real compiler's unsafe choices, or null if `plain` is that program already.
std::shared_ptr<runtime::Kernel> compile_as_vendor(const tile::Function& function,
                                                   const runtime::Kernel& plain,
                                                   passes::Options options) {
  options.as_vendor = true;
  options.loop_over_grid = false;
  options.aliases.clear();
  buffer::Program program;
  try {
    program = passes::compile(function, *plain.chip, options);
  } catch (const Overflow&) {
    options.allow_overflow = true;
    program = passes::compile(function, *plain.chip, options);
  }
  if (print(program) == print(plain.program)) return nullptr;
  return for_checker(std::move(program), *plain.chip);
}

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
  module.def("compile_tracked", compile_tracked, nb::call_guard<Compiling>());
  module.def("compile_as_vendor", compile_as_vendor, nb::call_guard<Compiling>());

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
