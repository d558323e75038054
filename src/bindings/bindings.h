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

#include "support/id.h"

// Python sees an Id as its index, which is -1 for one that refers to nothing.
template <class Tag>
struct nanobind::detail::type_caster<piton::Id<Tag>> {
  NB_TYPE_CASTER(piton::Id<Tag>, const_name("int"))

  bool from_python(handle source, uint8_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    return try_cast(source, value.index);
  }
  static handle from_cpp(Value id, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return PyLong_FromLong(id.index);
  }
};

namespace piton::bindings {

namespace nb = nanobind;

// In place of a pass's name, this asks `dump_after` for the listing of the finished program.
inline constexpr std::string_view kListing = "listing";

void bind_errors();
void bind_target(nb::module_& module);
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
