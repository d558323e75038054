"""Creates and edits storages in ways for which PyTorch has no public interface."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from piton.compat.torch import native, shim, untyped_torch
from piton.compat.torch.dispatcher import cpu_kernel


def borrow_memory(address: int, device: torch.device, nbytes: int) -> torch.UntypedStorage:
    """Returns a storage over existing memory, which it neither frees nor resizes."""
    return native._construct_storage_from_data_pointer(address, device, nbytes)  # type: ignore[no-any-return]


# These are torch's original methods, from before `piton.npu.storage_methods` wraps them.
address_of: Callable[[torch.UntypedStorage], int] = native.StorageBase.data_ptr
address_of_tensor: Callable[[torch.Tensor], int] = native.TensorBase.data_ptr

# The private methods of a storage that read or write its bytes in C++.
RAW_STORAGE_METHODS = ("_byteswap", "_set_from_file", "_write_file")
# These methods only pass on the result of another object's `data_ptr`.
ADDRESS_FORWARDERS = ("data_ptr", "_data_ptr", "__torch_function__")
# The parts of torch that ask for an address only to compare it, or to test its alignment.
ADDRESS_COMPARERS = (
    "torch._dynamo",
    "torch._functorch",
    "torch._inductor",
    "torch._subclasses",
    "torch.serialization",
)


def point_at(storage: torch.UntypedStorage, address: int, nbytes: int) -> None:
    """Changes the memory of a storage that does not own it, for all the tensors that use it."""
    shim.library().piton_point_at(storage._cdata, address, nbytes)


def growable_alias(storage: torch.UntypedStorage) -> torch.UntypedStorage:
    """Returns a CPU storage that borrows these bytes until it is resized, and then owns a copy."""
    growable = torch.empty(0, dtype=torch.uint8, device="cpu").untyped_storage()
    point_at(growable, address_of(storage), storage.nbytes())
    return growable


def refuse_address(storage: Any, message: str | None) -> None:
    """Makes every request for the address, from Python or C++, raise `message`. None undoes it."""
    if message is not None:
        native._set_storage_data_ptr_access_error_msg(storage._cdata, message)
    else:
        shim.library().piton_allow_address(storage._cdata)


def untyped(storage: Any) -> torch.UntypedStorage:
    """Unwraps a TypedStorage without its deprecation warning. Other storages are returned as is."""
    return getattr(storage, "_untyped_storage", storage)  # type: ignore[no-any-return]


def new_shared_memory(nbytes: int) -> torch.UntypedStorage:
    return untyped_torch.UntypedStorage._new_shared(nbytes)  # type: ignore[no-any-return]


_set_storage = cpu_kernel("set_.source_Storage_storage_offset")


def set_storage(
    tensor: torch.Tensor,
    storage: torch.UntypedStorage,
    offset: int,
    shape: Sequence[int],
    strides: Sequence[int],
) -> None:
    _set_storage(tensor, storage, offset, shape, strides)


def empty_npu_tensor(dtype: torch.dtype) -> torch.Tensor:
    return native._acc.create_empty_tensor((0,), dtype)  # type: ignore[no-any-return]


def copy_conj_and_neg_bits(source: torch.Tensor, target: torch.Tensor) -> None:
    """Copies the flags by which torch defers a conjugation or a negation."""
    if source.is_conj():
        native._set_conj(target, True)
    if source.is_neg():
        native._set_neg(target, True)


def npu_storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    """Returns the tensor's npu storage, or None. No subclass or mode intercepts the look-up."""
    with native.DisableTorchFunction():
        has_one = not tensor.is_cpu and native._has_storage(tensor) and tensor.is_npu  # type: ignore[attr-defined]
        return tensor.untyped_storage() if has_one and tensor.layout == torch.strided else None
