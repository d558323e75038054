"""Every use of a private PyTorch name, so that a new PyTorch release is one file to review."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch

from piton.errors import Error, UnsupportedError

TORCH_SERIES = "2.10"

if not torch.__version__.startswith(TORCH_SERIES + "."):
    raise UnsupportedError(
        f"the npu device needs torch {TORCH_SERIES}, and this is torch {torch.__version__}"
    )

_C: Any = torch._C
_Key = _C.DispatchKey
_CPU_KEYS = _C.DispatchKeySet(_Key.CPU)
_AUTOCAST_KEYS = _C.DispatchKeySet(_Key.AutocastCPU).add(_Key.AutocastPrivateUse1)

NPU_DEVICE_TYPE = int(_C._autograd.DeviceType.PrivateUse1)

Op = Any  # An overload, such as torch.ops.aten.add.Tensor.
Kernel = Callable[..., Any]

# Registrations last only as long as their library object.
_aten_library = torch.library.Library("aten", "IMPL")
_fallback_library = torch.library.Library("_", "IMPL")


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    keyword_only: bool
    written: bool
    is_out: bool


@dataclass(frozen=True)
class Signature:
    name: str  # "aten::add", without the overload
    parameters: tuple[Parameter, ...]
    returns_view: bool


def _signature(schema: Any) -> Signature:
    parameters = tuple(
        Parameter(a.name, str(a.type), a.kwarg_only, a.is_write, a.is_out) for a in schema.arguments
    )
    returns_view = any(r.alias_info and not r.alias_info.is_write for r in schema.returns)
    return Signature(schema.name, parameters, returns_view)


def signature(op: Op) -> Signature:
    return _signature(op._schema)


def aten_op(overload: str) -> Op:
    """The op named like "add.Tensor" or "mm"."""
    name, _, variant = overload.partition(".")
    return getattr(getattr(torch.ops.aten, name), variant or "default")


def composite_overloads() -> Iterator[str]:
    """The aten ops, views aside, whose device-independent kernel would bypass a fallback."""
    for key in ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional"):
        for qualified in _C._dispatch_get_registrations_for_dispatch_key(key):
            namespace, _, overload = qualified.partition("::")
            if namespace != "aten":
                continue
            name, _, variant = qualified.partition(".")
            returns = _C._get_schema(name, variant).returns
            if not any(r.alias_info and not r.alias_info.is_write for r in returns):
                yield overload


def claim_backend(name: str) -> None:
    """Takes the one slot that torch keeps for an out-of-tree device."""
    owner = _C._get_privateuse1_backend_name()
    if owner != "privateuseone":
        raise Error(f"cannot add the npu device: another extension has registered {owner!r}")
    torch.utils.rename_privateuse1_backend(name)


def register_device_module(name: str, module: ModuleType) -> None:
    from torch.utils import backend_registration as registration

    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    torch._register_device_module(name, module)
    vars(module)["_is_in_bad_fork"] = lambda: False  # Without it torch.manual_seed skips us.
    _C._acc.register_python_privateuseone_hook(registration._DummyPrivateUse1Hook())
    _C._acc.register_python_privateuseone_device_guard(_DeviceGuard())
    _complete_native_interfaces()


class _DeviceGuard(_C._acc.DeviceGuard):  # type: ignore[misc]
    # Called from noexcept C++, so it must run no bytecode, in which Ctrl-C could raise.
    type_ = itertools.repeat(_C._autograd.DeviceType.PrivateUse1).__next__


# Positions of virtual functions in DeviceGuardImplInterface.h and PrivateUse1HooksInterface.h.
_GUARD_SLOTS, _EXCHANGE_STREAM, _SYNCHRONIZE_STREAM, _SYNCHRONIZE_DEVICE = 24, 9, 17, 19
_HOOKS_SLOTS, _GET_PINNED_ALLOCATOR = 17, 12
_VTABLE_PREFIX = 2  # The Itanium ABI keeps an offset and the type's RTTI before the functions.


def _complete_native_interfaces() -> None:
    """Points three virtual functions that Python cannot override at others that torch has."""
    torch_symbols = ctypes.CDLL(_C.__file__)
    guards = (ctypes.c_void_p * (NPU_DEVICE_TYPE + 1)).in_dll(
        torch_symbols, "_ZN3c104impl26device_guard_impl_registryE"
    )
    cpu_guard, npu_guard = guards[int(_C._autograd.DeviceType.CPU)], guards[NPU_DEVICE_TYPE]
    _override_virtuals(
        npu_guard,
        _GUARD_SLOTS,
        {
            # Autograd restores the stream while an exception unwinds. The stock function calls
            # Python, which aborts the process if that exception came from a backward hook.
            _EXCHANGE_STREAM: _vtable(cpu_guard)[_EXCHANGE_STREAM],
            _SYNCHRONIZE_DEVICE: _vtable(npu_guard)[_SYNCHRONIZE_STREAM],  # Does nothing.
        },
    )

    # Without an allocator for it, every `pin_memory=True` in the process would raise.
    get_hooks = torch_symbols["_ZN2at6detail19getPrivateUse1HooksEv"]
    get_hooks.restype = ctypes.c_void_p
    get_allocator = ctypes.cast(torch_symbols["_ZN3c1015GetCPUAllocatorEv"], ctypes.c_void_p)
    _override_virtuals(get_hooks(), _HOOKS_SLOTS, {_GET_PINNED_ALLOCATOR: get_allocator.value})


def _vtable(instance: int) -> Any:
    return ctypes.POINTER(ctypes.c_void_p).from_address(instance)


def _override_virtuals(instance: int, slots: int, functions: dict[int, Any]) -> None:
    """Gives one C++ object its own copy of its vtable, with some entries replaced."""
    old = _vtable(instance)
    entries = [functions.get(slot, old[slot]) for slot in range(-_VTABLE_PREFIX, slots)]
    table = (ctypes.c_void_p * len(entries))(*entries)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(table))  # torch uses it after Python has ended.
    prefix_bytes = _VTABLE_PREFIX * ctypes.sizeof(ctypes.c_void_p)
    ctypes.c_void_p.from_address(instance).value = ctypes.addressof(table) + prefix_bytes


def register_kernel(overload: str, kernel: Kernel, key: str = "PrivateUse1") -> None:
    # Library.impl does bookkeeping that would triple the cost of our 1400 registrations.
    _aten_library.m.impl(overload, key, kernel, False)  # type: ignore[union-attr]


def register_fallback(kernel: Kernel, key: str = "PrivateUse1") -> None:
    _fallback_library.fallback(kernel, key)


def cpu_kernel(overload: str) -> Kernel:
    """The CPU kernel itself. Those of views touch no data, so they serve any device."""
    return functools.partial(aten_op(overload)._handle.redispatch_boxed, _CPU_KEYS)


def entry_point(op: Op) -> Kernel:
    """`op` without its Python wrapper."""
    return op._op  # type: ignore[no-any-return]


def without_autocast() -> Any:
    return _C._ExcludeDispatchKeyGuard(_AUTOCAST_KEYS)


def borrow_memory(address: int, device: torch.device, nbytes: int) -> torch.UntypedStorage:
    """A storage that neither frees nor resizes its memory."""
    return _C._construct_storage_from_data_pointer(address, device, nbytes)  # type: ignore[no-any-return]


_set_storage = cpu_kernel("set_.source_Storage_storage_offset")


def set_storage(
    tensor: torch.Tensor,
    storage: torch.UntypedStorage,
    offset: int,
    shape: Sequence[int],
    strides: Sequence[int],
) -> None:
    _set_storage(tensor, storage, offset, shape, strides)


def blank_npu_tensor(dtype: torch.dtype) -> torch.Tensor:
    return _C._acc.create_empty_tensor((0,), dtype)  # type: ignore[no-any-return]


def copy_lazy_signs(source: torch.Tensor, target: torch.Tensor) -> None:
    """Carries over the flags by which torch defers a conjugation or a negation."""
    if source.is_conj():
        _C._set_conj(target, True)
    if source.is_neg():
        _C._set_neg(target, True)


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether no subclass, transform or tracer waits to see the ops on `tensor`."""
    return not (_C._dispatch_isTensorSubclassLike(tensor) or _C._are_functorch_transforms_active())


def generator_identity(generator: torch.Generator) -> int:
    """Equal for all Python objects that wrap one generator. A kernel is handed a new wrapper."""
    return int(generator._cdata)  # type: ignore[attr-defined]


def print_through(readable: Callable[[torch.Tensor], torch.Tensor]) -> None:
    """Makes repr() format the values of `readable(tensor)`."""
    printer: Any = torch._tensor_str
    format_values = printer._tensor_str
    printer._tensor_str = lambda tensor, indent: format_values(readable(tensor), indent)
