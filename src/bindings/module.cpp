// This is the entry point of the Python module `piton._core`. Each topic has a file of its own.
#include "bindings/bindings.h"
#include "bindings/stopper.h"

NB_MODULE(_core, module) {
  // Kernels and the device are held by Triton's and PyTorch's own globals until the process ends.
  nanobind::set_leak_warnings(false);
  piton::bindings::bind_errors();
  piton::bindings::bind_stopper(module);
  piton::bindings::bind_target(module);
  piton::bindings::bind_compiler(module);
  piton::bindings::bind_swft(module);
  piton::bindings::bind_timing(module);
  piton::bindings::bind_check(module);
  piton::bindings::bind_equivalence(module);
  piton::bindings::bind_device(module);
  piton::bindings::bind_data_ptr(module);
  piton::bindings::bind_hisa(module);
  piton::bindings::bind_environment(module);
}
