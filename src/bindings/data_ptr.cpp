// The fast path of the npu device's `Tensor.data_ptr` (python/piton/npu/storage_methods.py).
// A launch calls it twice for each tensor, and in Python that would make a small launch slower.
#include "bindings/bindings.h"

namespace piton::bindings {
namespace {

// The arguments of `data_ptr_method`. Their references are never released.
struct DataPtrPaths {
  PyObject* native = nullptr;
  PyObject* checked = nullptr;
  PyObject* trust_mark = nullptr;
  PyObject* guarded = nullptr;
} data_ptr_paths;

// Calls PyTorch's own method if the calling module is trusted not to dereference the address and no
// storage has a deferred launch. Otherwise it calls Piton's checked method.
PyObject* choose_data_ptr(PyObject* tensor, PyObject* /*no_arguments*/) {
  const auto& [native, checked, trust_mark, guarded] = data_ptr_paths;
  PyObject* const caller = PyEval_GetGlobals();
  const bool is_trusted = caller != nullptr && PyDict_Contains(caller, trust_mark) == 1;
  return PyObject_CallOneArg(is_trusted && PySet_Size(guarded) == 0 ? native : checked, tensor);
}

}  // namespace

void bind_data_ptr(nb::module_& module) {
  module.def("data_ptr_method", [](const nb::type_object& owner, nb::callable native,
                                   nb::callable checked, nb::str trust_mark, nb::set guarded) {
    static PyMethodDef method{"data_ptr", choose_data_ptr, METH_NOARGS,
                              "Returns the address of the first element."};
    data_ptr_paths = {native.release().ptr(), checked.release().ptr(), trust_mark.release().ptr(),
                      guarded.release().ptr()};
    return nb::steal(PyDescr_NewMethod(reinterpret_cast<PyTypeObject*>(owner.ptr()), &method));
  });
}

}  // namespace piton::bindings
