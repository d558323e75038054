// This file binds chips, toolchains and targets, which Python builds from their files.
#include "target/target.h"

#include "bindings/bindings.h"

namespace piton::bindings {

using namespace nb::literals;

void bind_target(nb::module_& module) {
  std::vector<std::string_view> memories;
  for (const Named& space : kSpaces) {
    if (space.name != name(Space::Workspace)) memories.push_back(space.name);
  }
  module.attr("MEMORIES") = memories;

  nb::class_<Chip>(module, "Chip")
      .def("__init__",
           [](Chip* self, std::string name,
              const std::map<std::string, std::variant<double, std::string>>& values,
              const std::set<std::string>& unmeasured) {
             new (self) Chip(std::move(name), {{values.begin(), values.end()},
                                               {unmeasured.begin(), unmeasured.end()}});
           })
      .def_ro("name", &Chip::name)
      .def_prop_ro("vector_cores_per_ai_core", &Chip::vector_cores_per_ai_core);

  nb::class_<Toolchain>(module, "Toolchain")
      .def(nb::init<bool, bool, bool, bool, bool>(), nb::kw_only(), "max_tests_nan"_a,
           "padding_always_waits"_a, "splats_compared_scalars"_a, "select_waits_for_vector"_a,
           "mask_reuses_compared_tile"_a);

  nb::class_<Target>(module, "Target").def(nb::init<std::shared_ptr<Chip>, Toolchain>());
}

}  // namespace piton::bindings
