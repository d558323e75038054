"""Device memory. An npu storage and a private CPU storage name the same host bytes."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from piton.npu import runtime, torch_private
from piton.npu.locks import lock_free_in_forks

CPU = torch.device("cpu")
NPU = torch.device("npu", 0)
ALIGNMENT_BYTES = 64


class Usage:
    """Bytes in live npu storages."""

    def __init__(self) -> None:
        self.current_bytes = 0
        self.peak_bytes = 0
        self._lock = lock_free_in_forks()  # The garbage collector may re-enter add().

    def add(self, nbytes: int) -> None:
        with self._lock:
            self.current_bytes += nbytes
            self.peak_bytes = max(self.peak_bytes, self.current_bytes)


usage = Usage()


class _Allocation:
    """Owns host memory, and keeps it attached to the runtime until just before it is freed."""

    __slots__ = ("__weakref__", "_address", "_nbytes", "_runtime", "before_access", "memory")

    def __init__(self, memory: torch.UntypedStorage) -> None:
        self._nbytes = 0
        self.memory = memory
        # Told the address, and whether the host will write, while a launch on it is postponed.
        self.before_access: Callable[[int, bool], None] | None = None
        self._address = memory.data_ptr()
        self._runtime = runtime.active
        if nbytes := memory.nbytes():
            require_capacity(nbytes)
            self._runtime.attach(self._address, nbytes)
            self._nbytes = nbytes
            usage.add(nbytes)

    @torch_private.hidden_from_dynamo
    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if self._nbytes and not is_finalizing():
            usage.add(-self._nbytes)
            self._runtime.detach(self._address)


def require_capacity(nbytes: int) -> None:
    capacity = runtime.active.hbm_bytes
    if usage.current_bytes + nbytes > capacity:
        raise torch.OutOfMemoryError(
            f"NPU out of memory. Tried to allocate {nbytes / 2**20:.2f} MiB; "
            f"{usage.current_bytes / 2**20:.2f} MiB of {capacity / 2**20:.2f} MiB are in use."
        )


def require_device(device: torch.device | None) -> None:
    if device is not None and device.index:
        raise RuntimeError(f"invalid device {device}: there is one NPU, npu:0")


def adopt_storage(memory: torch.UntypedStorage) -> torch.UntypedStorage:
    """An npu storage that takes over `memory`, which nothing else may refer to."""
    if memory.data_ptr() % ALIGNMENT_BYTES:
        memory = memory.clone()  # type: ignore[no-untyped-call]
    storage = torch_private.borrow_memory(memory.data_ptr(), NPU, memory.nbytes())
    # torch keeps a storage's Python object, attributes included, for as long as any tensor uses it.
    vars(storage)["allocation"] = _Allocation(memory)
    return storage


def allocate(nbytes: int) -> torch.UntypedStorage:
    require_capacity(nbytes)
    return adopt_storage(torch.empty(nbytes, dtype=torch.uint8, device=CPU).untyped_storage())


def place(layout: torch.Tensor, storage: torch.UntypedStorage) -> torch.Tensor:
    """An npu tensor over `storage`, with the dtype, shape, strides and offset of `layout`."""
    tensor = torch_private.blank_npu_tensor(layout.dtype)
    offset = int(layout.storage_offset())
    torch_private.set_storage(tensor, storage, offset, layout.shape, layout.stride())
    torch_private.copy_lazy_signs(layout, tensor)
    return tensor


def adopt(fresh: torch.Tensor) -> torch.Tensor:
    """Moves a CPU tensor that nothing else refers to onto the device, without a copy."""
    return place(fresh, adopt_storage(fresh.untyped_storage()))


def host_storage(storage: torch.UntypedStorage, writes: bool = True) -> torch.UntypedStorage:
    """The CPU twin of an npu storage: always the same object, and never resizable."""
    attributes = vars(storage)
    if before_access := getattr(attributes.get("allocation"), "before_access", None):
        before_access(storage.data_ptr(), writes)
    twin: torch.UntypedStorage | None = attributes.get("host")
    if twin is None:
        borrowed = torch_private.borrow_memory(storage.data_ptr(), CPU, storage.nbytes())
        twin = attributes.setdefault("host", borrowed)
    return twin


def host_view(tensor: torch.Tensor, writes: bool = True) -> torch.Tensor:
    """A CPU tensor over the bytes of an npu tensor. It must not outlive it, or reach the user."""
    view = torch.empty(0, dtype=tensor.dtype, device=CPU)
    view.set_(
        host_storage(tensor.untyped_storage(), writes),
        tensor.storage_offset(),
        tensor.shape,
        tensor.stride(),
    )
    torch_private.copy_lazy_signs(tensor, view)
    return view


def on_npu(tensor: torch.Tensor) -> bool:
    return tensor.device == NPU
