"""Registers an out-of-tree device with PyTorch, with the guard and hooks of `shim.cpp`."""

from __future__ import annotations

from types import ModuleType

from torch.utils import backend_registration

from piton.compat.torch import native, shim, untyped_torch
from piton.errors import Error

NPU_DEVICE_TYPE = int(native._autograd.DeviceType.PrivateUse1)


def claim_backend(name: str) -> None:
    """Claims PrivateUse1, the one backend slot that torch keeps for an out-of-tree device."""
    owner = native._get_privateuse1_backend_name()
    if owner != "privateuseone":
        raise Error(f"cannot add the npu device: another extension has registered {owner!r}")
    if not shim.library().piton_register_device():
        raise Error("cannot add the npu device: another extension has registered a device")
    backend_registration.rename_privateuse1_backend(name)


def register_device_module(name: str, module: ModuleType) -> None:
    """Makes `module` the device's `torch.<name>`."""
    backend_registration.generate_methods_for_privateuse1_backend(for_storage=True)
    untyped_torch._register_device_module(name, module)
    # Without these, torch.manual_seed and activation checkpoints skip the device's generator.
    vars(module).update(_is_in_bad_fork=lambda: False, _initialized=True)
