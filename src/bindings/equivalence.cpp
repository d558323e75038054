// This file binds the tools with which the tuner compares two configs of a kernel.
#include <algorithm>

#include "bindings/stopper.h"
#include "equivalence/footprint.h"
#include "equivalence/perturb_rounding.h"
#include "passes/tile/legalize_math.h"
#include "target/target.h"

namespace piton::bindings {
namespace {

// Returns the regions that the launch accessed, each as the fields of Python's `footprints.Region`.
nb::list regions_of(const equivalence::Footprint& footprint) {
  nb::list regions;
  for (const equivalence::Region& region : footprint.regions()) {
    int64_t moved = 0;
    for (const auto& [loc, bytes] : region.sites) moved += bytes;
    if (moved == 0) continue;
    const Loc busiest = std::ranges::max(region.sites, {}, &std::pair<Loc, int64_t>::second).first;
    regions.append(nb::make_tuple(region.storage.host, region.name, name(region.op),
                                  name(region.dtype), moved, busiest.file, busiest.line,
                                  nb::bytes(region.bits.data(), (region.storage.bytes + 7) / 8)));
  }
  return regions;
}

}  // namespace

void bind_equivalence(nb::module_& module) {
  nb::class_<equivalence::Footprint, execute::Watcher>(module, "Footprint")
      .def(nb::init<>())
      .def("regions", regions_of)
      .def_prop_ro("work_checksum", &equivalence::Footprint::work_checksum);
  module.attr("ROUNDING_SAMPLES") = equivalence::kRoundingSamples;
  // A chain of bf16 ops rounds only at its end, so it is widened before it is perturbed.
  module.def(
      "perturb_rounding",
      [](const tile::Function& function, const Target& target, int sample) {
        return equivalence::perturb_rounding(passes::legalize_math(function, target.toolchain),
                                             sample);
      },
      nb::call_guard<Compiling>());
}

}  // namespace piton::bindings
