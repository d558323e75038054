"""Registers an out-of-tree device with PyTorch, and completes its C++ guard and hooks."""

from __future__ import annotations

import ctypes
import itertools
from types import ModuleType
from typing import Any

from torch.utils import backend_registration

from piton.compat.torch import native, untyped_torch
from piton.compat.torch.raw_storage import check_storage_layout
from piton.errors import Error

NPU_DEVICE_TYPE = int(native._autograd.DeviceType.PrivateUse1)


def claim_backend(name: str) -> None:
    """Claims PrivateUse1, the one backend slot that torch keeps for an out-of-tree device."""
    owner = native._get_privateuse1_backend_name()
    if owner != "privateuseone":
        raise Error(f"cannot add the npu device: another extension has registered {owner!r}")
    check_storage_layout()
    backend_registration.rename_privateuse1_backend(name)


def register_device_module(name: str, module: ModuleType) -> None:
    """Makes `module` the device's `torch.<name>`, and registers the device's guard and hooks."""
    backend_registration.generate_methods_for_privateuse1_backend(for_storage=True)
    untyped_torch._register_device_module(name, module)
    # Without these, torch.manual_seed and activation checkpoints skip the device's generator.
    vars(module).update(_is_in_bad_fork=lambda: False, _initialized=True)
    native._acc.register_python_privateuseone_hook(backend_registration._DummyPrivateUse1Hook())
    native._acc.register_python_privateuseone_device_guard(_DeviceGuard())
    _complete_native_interfaces()


class _DeviceGuard(native._acc.DeviceGuard):
    # This is called from noexcept C++, so it must run no bytecode, in which Ctrl-C could raise.
    type_ = itertools.repeat(native._autograd.DeviceType.PrivateUse1).__next__


# Positions of virtual functions in DeviceGuardImplInterface.h and PrivateUse1HooksInterface.h.
_GUARD_SLOTS, _EXCHANGE_STREAM, _SYNCHRONIZE_STREAM, _SYNCHRONIZE_DEVICE = 24, 9, 17, 19
_HOOKS_SLOTS, _GET_PINNED_ALLOCATOR = 17, 12
_VTABLE_PREFIX = 2  # The Itanium ABI keeps an offset and the type's RTTI before the functions.


def _complete_native_interfaces() -> None:
    """Overrides three virtual functions that Python cannot reach, with others from torch itself."""
    torch_symbols = ctypes.CDLL(native.__file__)
    guards: Any = (ctypes.c_void_p * (NPU_DEVICE_TYPE + 1)).in_dll(
        torch_symbols, "_ZN3c104impl26device_guard_impl_registryE"
    )
    cpu_guard, npu_guard = guards[int(native._autograd.DeviceType.CPU)], guards[NPU_DEVICE_TYPE]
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
