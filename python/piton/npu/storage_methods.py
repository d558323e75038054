"""The methods of storages and tensors that reach memory without the dispatcher.

Those that need an allocator in C++, which the device lacks, are replaced. Those that read or write
the bytes first run the skipped launches on them. A path that is missing here raises while a launch
is skipped: see `Allocation.guard`.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from piton import _core
from piton.compat import torch_private
from piton.npu import sharing, storage, uninitialised
from piton.npu.allocation import Allocation, allocation_of, catch_up_everywhere, guarded, whole_of
from piton.runtime.pins import pinned

Method = Callable[..., Any]

# These use an address only to launch a kernel, to compare it or to test its alignment.
_NEVER_DEREFERENCE = tuple(f"{n}." for n in ("piton", "triton", *torch_private.ADDRESS_COMPARERS))
_FORWARDERS = ("_storage_address", "_tensor_address", *torch_private.ADDRESS_FORWARDERS)
_LIBRARIES = ("piton.", "torch.", "triton.")
# A global of the namespaces that launch kernels. It sends their calls down a path in C++.
_TRUST_MARK = "__piton_trusts_with_addresses__"


def _may_dereference(caller: FrameType | None) -> bool:
    """Whether the code that asks for an address might read or write through it, now or later."""
    while caller is not None:
        names = caller.f_globals
        module = f"{names.get('__name__')}."
        # Triton generates the function that binds a launch's arguments, in no module.
        if module == "piton.runtime.launcher." or (
            module == "None." and "specialize_impl" in names
        ):
            names[_TRUST_MARK] = True
            return False
        is_forwarder = caller.f_code.co_name in _FORWARDERS and module.startswith(_LIBRARIES)
        if not is_forwarder:
            return not module.startswith(_NEVER_DEREFERENCE)
        caller = caller.f_back
    return True


def _allocation_for_caller(memory: torch.UntypedStorage) -> Allocation | None:
    """The storage's allocation, which becomes exposed if its address is about to be given away."""
    allocation = allocation_of(memory)
    if allocation is not None and _may_dereference(sys._getframe(1)):
        allocation.expose()
    return allocation


@torch_private.hidden_from_dynamo
def _tensor_address(tensor: torch.Tensor) -> int:
    if (memory := torch_private.npu_storage_of(tensor)) is not None:
        allocation = _allocation_for_caller(memory)
        if allocation is not None and allocation.before_access is not None:
            offset = int(tensor.storage_offset()) * tensor.element_size()
            return allocation.address + offset if tensor.numel() else 0
    return torch_private.address_of_tensor(tensor)


@torch_private.hidden_from_dynamo
def _storage_address(memory: torch.UntypedStorage) -> int:
    allocation = _allocation_for_caller(memory)
    return torch_private.address_of(memory) if allocation is None else allocation.address


def _resize(memory: torch.UntypedStorage, size: int) -> torch.UntypedStorage:
    storage.resize(memory, size)
    return memory


def _get_item(native: Method, memory: torch.UntypedStorage, index: Any) -> Any:
    allocation = allocation_of(whole_of(memory)[0])
    if allocation is None or not isinstance(index, slice):
        return native(storage.host_storage(memory, writes=False), index)
    allocation.expose()
    part = native(memory, index)
    allocation.note_slice(part)
    uninitialised.forget(whole_of(memory)[0])  # Writes through the slice would not be recorded.
    return part


def _access_bytes(native: Method, memory: torch.UntypedStorage, *args: Any, **kwargs: Any) -> Any:
    with pinned():
        storage.catch_up(memory, writes=True)
        return native(memory, *args, **kwargs)


def _replace_on_npu(name: str, replacement: Method) -> None:
    native = getattr(torch.UntypedStorage, name)

    @torch_private.hidden_from_dynamo
    @functools.wraps(native)
    def method(self: torch.UntypedStorage, *args: Any, **kwargs: Any) -> Any:
        chosen = replacement if self.device.type == "npu" else native
        return chosen(self, *args, **kwargs)

    setattr(torch.UntypedStorage, name, method)


def _wrap_on_npu(name: str, wrapper: Method) -> None:
    _replace_on_npu(name, functools.partial(wrapper, getattr(torch.UntypedStorage, name)))


def _catch_up_before_copies() -> None:
    """The target of a copy may be on any device."""
    native = torch.UntypedStorage.copy_

    @torch_private.hidden_from_dynamo
    @functools.wraps(native)
    def copy_(self: torch.UntypedStorage, src: Any, *args: Any, **kwargs: Any) -> Any:
        for memory in (self, src):
            if isinstance(memory, torch.UntypedStorage | torch.TypedStorage):
                storage.catch_up(torch_private.untyped(memory), writes=True)
        return native(self, src, *args, **kwargs)

    torch.UntypedStorage.copy_ = copy_  # type: ignore[assignment, method-assign]


def _exposing(export: Method) -> Method:
    @functools.wraps(export)
    def call(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        memory = torch_private.npu_storage_of(tensor) if isinstance(tensor, torch.Tensor) else None
        if memory is not None:
            storage.expose(memory)
        return export(tensor, *args, **kwargs)

    return call


def _construct_on_npu() -> None:
    """deepcopy and torch.load build storages directly."""
    construct = torch.UntypedStorage.__new__

    @torch_private.hidden_from_dynamo
    def new(cls: type[torch.UntypedStorage], *args: Any, **kwargs: Any) -> torch.UntypedStorage:
        device = kwargs.get("device")
        if device is None or torch.device(device).type != "npu":
            return construct(cls, *args, **kwargs)
        storage.require_device(torch.device(device))
        return storage.adopt_storage(construct(cls, *args, **kwargs | {"device": storage.CPU}))

    torch.UntypedStorage.__new__ = staticmethod(new)  # type: ignore[assignment]


def apply() -> None:
    _construct_on_npu()
    _catch_up_before_copies()
    torch_private.before_profiling(catch_up_everywhere)  # It records each operand's address.
    torch_private.wrap_dlpack_exports(_exposing)
    _replace_on_npu("new", lambda memory: storage.allocate(0))
    _replace_on_npu("resize_", _resize)
    _replace_on_npu("resizable", storage.is_resizable)
    _replace_on_npu("share_memory_", sharing.share)
    _replace_on_npu("is_shared", sharing.is_shared)
    _wrap_on_npu("__getitem__", _get_item)
    for name in ("__setitem__", "fill_", *torch_private.RAW_STORAGE_METHODS):
        _wrap_on_npu(name, _access_bytes)
    torch.UntypedStorage.data_ptr = _storage_address  # type: ignore[assignment, method-assign]
    torch.Tensor.data_ptr = _core.data_ptr_method(  # type: ignore[method-assign]
        torch.Tensor, torch_private.address_of_tensor, _tensor_address, _TRUST_MARK, guarded
    )
