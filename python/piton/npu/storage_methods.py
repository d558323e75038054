"""Implements the methods of storages and tensors that reach memory without the dispatcher.

Methods that need a C++ allocator, which the device lacks, are replaced. Methods that read or write
the bytes first run the deferred launches on them. A path that is missing here raises while a launch
is deferred: see `Allocation.guard`.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from piton import _core
from piton.compat.torch import dispatcher, raw_storage, torch_patches
from piton.compat.triton import is_argument_binder
from piton.npu import sharing, storage, uninitialised
from piton.npu.allocation import Allocation, allocation_of, flush_all, guarded, parent_of
from piton.runtime.pins import pinned

Method = Callable[..., Any]

# These packages use an address only to launch a kernel, compare it or test its alignment.
_NEVER_DEREFERENCE = tuple(f"{n}." for n in ("piton", "triton", *raw_storage.ADDRESS_COMPARERS))
_FORWARDERS = ("_storage_address", "_tensor_address", *raw_storage.ADDRESS_FORWARDERS)
_LIBRARIES = ("piton.", "torch.", "triton.")
# This global marks a module that launches kernels. Its calls of `data_ptr` take a fast path in C++.
_TRUST_MARK = "__piton_trusts_with_addresses__"


def _may_dereference(caller: FrameType | None) -> bool:
    """Whether the code that asks for an address might read or write through it, now or later."""
    while caller is not None:
        names = caller.f_globals
        module = f"{names.get('__name__')}."
        if module == "piton.runtime.launcher." or is_argument_binder(names):
            names[_TRUST_MARK] = True
            return False
        is_forwarder = caller.f_code.co_name in _FORWARDERS and module.startswith(_LIBRARIES)
        if not is_forwarder:
            return not module.startswith(_NEVER_DEREFERENCE)
        caller = caller.f_back
    return True


def _allocation_for_caller(memory: torch.UntypedStorage) -> Allocation | None:
    """Returns the storage's allocation, marked as exposed if the caller may use its address."""
    allocation = allocation_of(memory)
    if allocation is not None and _may_dereference(sys._getframe(1)):
        allocation.expose()
    return allocation


@dispatcher.hidden_from_dynamo
def _tensor_address(tensor: torch.Tensor) -> int:
    if (memory := raw_storage.npu_storage_of(tensor)) is not None:
        allocation = _allocation_for_caller(memory)
        if allocation is not None and allocation.before_access is not None:
            offset = int(tensor.storage_offset()) * tensor.element_size()
            return allocation.address + offset if tensor.numel() else 0
    return raw_storage.address_of_tensor(tensor)


@dispatcher.hidden_from_dynamo
def _storage_address(memory: torch.UntypedStorage) -> int:
    allocation = _allocation_for_caller(memory)
    return raw_storage.address_of(memory) if allocation is None else allocation.address


def _resize(memory: torch.UntypedStorage, size: int) -> torch.UntypedStorage:
    storage.resize(memory, size)
    return memory


def _get_item(native: Method, memory: torch.UntypedStorage, index: Any) -> Any:
    allocation = allocation_of(parent_of(memory)[0])
    if allocation is None or not isinstance(index, slice):
        return native(storage.host_storage(memory, writes=False), index)
    allocation.expose()
    part = native(memory, index)
    allocation.note_slice(part)
    uninitialised.forget(parent_of(memory)[0])  # Writes through the slice would not be recorded.
    return part


def _access_bytes(native: Method, memory: torch.UntypedStorage, *args: Any, **kwargs: Any) -> Any:
    with pinned():
        storage.flush(memory, writes=True)
        return native(memory, *args, **kwargs)


def _flush_for_copy(memory: torch.UntypedStorage) -> None:
    storage.flush(memory, writes=True)


def _exposing(export: Method) -> Method:
    @functools.wraps(export)
    def call(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        memory = raw_storage.npu_storage_of(tensor) if isinstance(tensor, torch.Tensor) else None
        if memory is not None:
            storage.expose(memory)
        return export(tensor, *args, **kwargs)

    return call


def _construct(device: torch.device, on_cpu: Callable[[], Any]) -> torch.UntypedStorage:
    storage.require_device(device)
    return storage.adopt_storage(on_cpu())


def apply() -> None:
    torch_patches.wrap_npu_storage_constructor(_construct)
    torch_patches.before_storage_copy(_flush_for_copy)
    torch_patches.before_profiling(flush_all)  # The profiler reads operands' addresses.
    torch_patches.wrap_dlpack_exports(_exposing)
    torch_patches.replace_npu_storage_method("new", lambda memory: storage.allocate(0))
    torch_patches.replace_npu_storage_method("resize_", _resize)
    torch_patches.replace_npu_storage_method("resizable", storage.is_resizable)
    torch_patches.replace_npu_storage_method("share_memory_", sharing.share)
    torch_patches.replace_npu_storage_method("is_shared", sharing.is_shared)
    torch_patches.wrap_npu_storage_method("__getitem__", _get_item)
    for name in ("__setitem__", "fill_", *raw_storage.RAW_STORAGE_METHODS):
        torch_patches.wrap_npu_storage_method(name, _access_bytes)
    tensor_method = _core.data_ptr_method(
        torch.Tensor, raw_storage.address_of_tensor, _tensor_address, _TRUST_MARK, guarded
    )
    torch_patches.replace_data_ptr(_storage_address, tensor_method)
