// This file binds chips, toolchains and targets, which Python builds from their files.
#include "target/target.h"

#include "bindings/bindings.h"

namespace piton::bindings {

using namespace nb::literals;

namespace {

constexpr std::array kChoices{
    std::pair{"max_tests_nan", &Toolchain::max_tests_nan},
    std::pair{"padding_always_waits", &Toolchain::padding_always_waits},
    std::pair{"splats_compared_scalars", &Toolchain::splats_compared_scalars},
    std::pair{"select_waits_for_vector", &Toolchain::select_waits_for_vector},
    std::pair{"mask_reuses_compared_tile", &Toolchain::mask_reuses_compared_tile},
    std::pair{"retries_after_overflow", &Toolchain::retries_after_overflow},
    std::pair{"single_buffers_mixed_ub", &Toolchain::single_buffers_mixed_ub},
    std::pair{"expands_math", &Toolchain::expands_math},
    std::pair{"plans_in_program_order", &Toolchain::plans_in_program_order},
    std::pair{"spreads_strided_lanes", &Toolchain::spreads_strided_lanes},
    std::pair{"masks_by_select", &Toolchain::masks_by_select},
    std::pair{"pipelines_eagerly", &Toolchain::pipelines_eagerly},
    std::pair{"splits_cautiously", &Toolchain::splits_cautiously},
    std::pair{"selects_copy_boxes", &Toolchain::selects_copy_boxes},
    std::pair{"canonicalizes", &Toolchain::canonicalizes},
    std::pair{"follows_library", &Toolchain::follows_library},
    std::pair{"carries_whole_addresses", &Toolchain::carries_whole_addresses},
    std::pair{"keeps_masks", &Toolchain::keeps_masks},
    std::pair{"locks_merged_stores", &Toolchain::locks_merged_stores},
    std::pair{"shifts_stores_on_scalar", &Toolchain::shifts_stores_on_scalar},
    std::pair{"multiplies_on_scalar", &Toolchain::multiplies_on_scalar},
};

}  // namespace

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
      .def("__init__", [](Toolchain* self, const nb::kwargs& choices) {
        if (choices.size() != kChoices.size())
          throw nb::type_error("give each choice, and no other");
        new (self) Toolchain;
        for (const auto& [name, choice] : kChoices) self->*choice = nb::cast<bool>(choices[name]);
      });

  nb::class_<Target>(module, "Target").def(nb::init<std::shared_ptr<Chip>, Toolchain>());
}

}  // namespace piton::bindings
