"""Manages device memory. Each npu storage has a private CPU alias over the same host bytes."""

from __future__ import annotations

import torch

from piton.compat.torch import raw_storage
from piton.npu import uninitialised
from piton.npu.allocation import Allocation, allocation_of, guarded, require_capacity
from piton.runtime import recording

CPU = torch.device("cpu")
NPU = torch.device("npu", 0)
ALIGNMENT_BYTES = 64


def require_device(device: torch.device | None) -> None:
    if device is not None and device.index:
        raise RuntimeError(f"invalid device {device}: there is one NPU, npu:0")


def adopt_storage(memory: torch.UntypedStorage) -> torch.UntypedStorage:
    """Returns an npu storage that takes over `memory`, which nothing else may refer to."""
    if raw_storage.address_of(memory) % ALIGNMENT_BYTES:
        memory = memory.clone()  # type: ignore[no-untyped-call]
    storage = raw_storage.borrow_memory(raw_storage.address_of(memory), NPU, memory.nbytes())
    # torch keeps a storage's Python object, attributes included, for as long as any tensor uses it.
    vars(storage)["allocation"] = Allocation(storage, memory)
    return storage


def _new_memory(nbytes: int) -> torch.UntypedStorage:
    return torch.empty(nbytes, dtype=torch.uint8, device=CPU).untyped_storage()


def allocate(nbytes: int) -> torch.UntypedStorage:
    require_capacity(nbytes)
    return adopt_storage(_new_memory(nbytes))


def is_resizable(storage: torch.UntypedStorage) -> bool:
    allocation = allocation_of(storage)
    return allocation is not None and allocation.sharing_strategy is None


def resize(storage: torch.UntypedStorage, nbytes: int) -> None:
    """Gives the storage, and so all its views, new memory that starts with the old contents."""
    require_capacity(nbytes - storage.nbytes())
    memory, kept = _new_memory(nbytes), min(nbytes, storage.nbytes())
    if kept:
        with recording.suspended():  # Recorded steps follow the storage to its new memory.
            memory[:kept].copy_(host_storage(storage)[:kept])
    resize_to(storage, memory)


def resize_to(storage: torch.UntypedStorage, memory: torch.UntypedStorage) -> None:
    """Like `resize`, but for new memory that already holds its contents."""
    allocation = allocation_of(storage)
    if allocation is None or not is_resizable(storage):
        raise RuntimeError("Trying to resize storage that is not resizable")
    kept = min(memory.nbytes(), storage.nbytes())
    allocation.flush(writes=True)
    allocation.move_to(memory)
    uninitialised.note_resized(storage, kept)


def set_view(
    tensor: torch.Tensor, storage: torch.UntypedStorage, offset: int, layout: torch.Tensor
) -> torch.Tensor:
    """Makes an npu tensor a view of `storage`, with the shape and strides of `layout`."""
    if guarded:  # torch compares the addresses of the old and the new storage.
        flush(tensor.untyped_storage(), writes=True)
        flush(storage, writes=True)
    raw_storage.set_storage(tensor, storage, offset, layout.shape, layout.stride())
    return tensor


def view_like(layout: torch.Tensor, storage: torch.UntypedStorage) -> torch.Tensor:
    """Returns an npu view of `storage`, with the dtype, shape, strides and offset of `layout`."""
    tensor = raw_storage.empty_npu_tensor(layout.dtype)
    set_view(tensor, storage, int(layout.storage_offset()), layout)
    raw_storage.copy_conj_and_neg_bits(layout, tensor)
    return tensor


def adopt(fresh: torch.Tensor) -> torch.Tensor:
    """Moves a CPU tensor that nothing else refers to onto the device, without a copy."""
    return view_like(fresh, adopt_storage(fresh.untyped_storage()))


def flush(storage: torch.UntypedStorage, writes: bool) -> None:
    """Runs the deferred launches that must precede a host access to the storage."""
    if allocation := allocation_of(storage):
        allocation.flush(writes)


def expose(storage: torch.UntypedStorage) -> None:
    if allocation := allocation_of(storage):
        allocation.expose()


def host_storage(storage: torch.UntypedStorage, writes: bool = True) -> torch.UntypedStorage:
    """Returns the up-to-date CPU alias of an npu storage. Without `writes` it is read-only."""
    if recording.opened:
        recording.before_host_waits("Reading an npu tensor's values")
    if allocation := allocation_of(storage):
        allocation.flush(writes)
        return allocation.cpu_alias()
    return raw_storage.borrow_memory(raw_storage.address_of(storage), CPU, storage.nbytes())


def host_view(tensor: torch.Tensor, writes: bool = True) -> torch.Tensor:
    """Returns a CPU tensor over the bytes of an npu tensor. Users must never receive it."""
    view = torch.empty(0, dtype=tensor.dtype, device=CPU)
    view.set_(
        host_storage(tensor.untyped_storage(), writes),
        tensor.storage_offset(),
        tensor.shape,
        tensor.stride(),
    )
    raw_storage.copy_conj_and_neg_bits(tensor, view)
    return view


def on_npu(tensor: torch.Tensor) -> bool:
    return tensor.device == NPU
