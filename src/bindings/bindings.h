// One registration function for each topic of the module `piton._core`.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

namespace piton::bindings {

namespace nb = nanobind;

void bind_errors();
void bind_compiler(nb::module_& module);
void bind_swft(nb::module_& module);
void bind_timing(nb::module_& module);
void bind_check(nb::module_& module);
void bind_equivalence(nb::module_& module);
void bind_device(nb::module_& module);
void bind_data_ptr(nb::module_& module);
void bind_hisa(nb::module_& module);
void bind_environment(nb::module_& module);

}  // namespace piton::bindings
