#include "bindings/bindings.h"
#include "simulate/simulator.h"

namespace piton::bindings {

using simulate::Timing;

void bind_timing(nb::module_& module) {
  nb::class_<simulate::Request>(module, "Request").def(nb::init<>());

  nb::class_<Timing>(module, "Timing")
      .def_ro("cycles", &Timing::cycles)
      .def_ro("blocks", &Timing::blocks)
      .def_ro("cores", &Timing::cores)
      .def_ro("gm_read_bytes", &Timing::gm_read_bytes)
      .def_ro("gm_write_bytes", &Timing::gm_write_bytes)
      .def_ro("workspace_bytes", &Timing::workspace_bytes)
      .def_ro("cube_flops", &Timing::cube_flops)
      .def_ro("vector_flops", &Timing::vector_flops)
      .def_ro("uncalibrated", &Timing::uncalibrated)
      .def_prop_ro("l2_bytes", [](const Timing& timing) { return timing.traffic.l2_bytes; })
      .def_prop_ro("hbm_read_bytes",
                   [](const Timing& timing) { return timing.traffic.hbm_read_bytes; })
      .def_prop_ro("hbm_write_bytes",
                   [](const Timing& timing) { return timing.traffic.hbm_write_bytes; })
      .def_prop_ro("pipes", [](const Timing& timing) {
        std::map<std::string, std::pair<double, std::map<std::string, double>>> pipes;
        for (const auto& [name, use] : timing.pipes) pipes[name] = {use.busy, use.waits};
        return pipes;
      });
}

}  // namespace piton::bindings
