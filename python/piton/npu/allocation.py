"""The host memory behind npu storages, and how much of the chip's HBM it stands for."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch

from piton.compat import torch_private
from piton.npu import runtime

CPU = torch.device("cpu")


class Usage:
    """Bytes in live npu storages."""

    def __init__(self) -> None:
        self.current_bytes = 0
        self.peak_bytes = 0
        self._renew_lock()
        # A fork must not hold it, since it waits for other locks whose holders free memory.
        os.register_at_fork(after_in_child=self._renew_lock)

    def _renew_lock(self) -> None:
        self._lock = threading.RLock()  # The garbage collector may re-enter add().

    def add(self, nbytes: int) -> None:
        with self._lock:
            self.current_bytes += nbytes
            self.peak_bytes = max(self.peak_bytes, self.current_bytes)


usage = Usage()
guarded: set[weakref.ref[Allocation]] = set()  # those that have a `before_access`


def require_capacity(nbytes: int) -> None:
    capacity = runtime.active.hbm_bytes
    if usage.current_bytes + nbytes > capacity:
        raise torch.OutOfMemoryError(
            f"NPU out of memory. Tried to allocate {nbytes / 2**20:.2f} MiB; "
            f"{usage.current_bytes / 2**20:.2f} MiB of {capacity / 2**20:.2f} MiB are in use."
        )


class Allocation:
    """Owns one npu storage's memory, and keeps it attached to the runtime until it is freed."""

    _nbytes = 0
    _twin: torch.UntypedStorage | None = None
    # Called with the address, and whether the host will write, while a skipped launch uses it.
    before_access: Callable[[int, bool], None] | None = None
    _is_exposed = False
    # The strategy of torch.multiprocessing under which the memory is shared, if it is.
    sharing_strategy: str | None = None
    _slices: weakref.WeakSet[torch.UntypedStorage] | None = None

    def __init__(self, storage: torch.UntypedStorage, memory: torch.UntypedStorage) -> None:
        self._storage = weakref.ref(storage)
        self._runtime = runtime.active
        self.memory = memory
        self.address = torch_private.address_of(memory)
        if nbytes := memory.nbytes():
            require_capacity(nbytes)
            self._runtime.attach(self.address, nbytes)
            self._nbytes = nbytes
            usage.add(nbytes)

    @torch_private.hidden_from_dynamo
    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if self._nbytes and not is_finalizing():
            usage.add(-self._nbytes)
            self._runtime.detach(self.address)

    @property
    def is_exposed(self) -> bool:
        """Whether its address is known outside the device, or to torch's profiler."""
        return self._is_exposed or torch_private.is_profiling()

    def twin(self) -> torch.UntypedStorage:
        """A CPU storage over the same bytes, which keeps them alive and cannot be resized."""
        twin = self._twin
        if twin is None:
            twin = torch_private.borrow_memory(self.address, CPU, self._nbytes)
            vars(twin)["owner"] = self.memory
            self._twin = twin
        return twin

    def catch_up(self, writes: bool) -> None:
        """Runs the skipped launches that must come before the host reads, or writes, the memory."""
        if before_access := self.before_access:
            before_access(self.address, writes)

    def expose(self) -> None:
        """Ends the skipping of launches on this memory, whose accesses can no longer be seen."""
        self._is_exposed = True
        self.catch_up(writes=True)

    def guard(self, before_access: Callable[[int, bool], None] | None) -> None:
        """Sets `before_access`. While there is one, torch itself cannot get the address.

        So a path to the memory that does not call `catch_up` raises, and never reads stale bytes.
        """
        if (storage := self._storage()) is None:
            return
        if before_access is None:
            torch_private.refuse_address(storage, None)
            self.before_access = None
            guarded.discard(weakref.ref(self))
        else:
            guarded.add(weakref.ref(self, guarded.discard))
            self.before_access = before_access
            torch_private.refuse_address(storage, _REFUSAL)

    def move_to(self, memory: torch.UntypedStorage) -> None:
        """Makes `memory`, which already has the contents, that of the storage and all its views."""
        storage = self._storage()
        assert storage is not None and self.before_access is None
        address, nbytes = torch_private.address_of(memory), memory.nbytes()
        require_capacity(nbytes - self._nbytes)
        if nbytes:
            self._runtime.attach(address, nbytes)
        if self._nbytes:
            self._runtime.detach(self.address)
        usage.add(nbytes - self._nbytes)
        torch_private.point_at(storage, address, nbytes)
        for part in self._slices or ():
            start = min(vars(part)["slice_of"][1], nbytes)
            torch_private.point_at(part, address + start, min(part.nbytes(), nbytes - start))
        self.memory, self.address, self._nbytes, self._twin = memory, address, nbytes, None

    def note_slice(self, part: torch.UntypedStorage) -> None:
        """Records a storage that points into this memory, so that it follows a move."""
        start = torch_private.address_of(part) - self.address
        vars(part)["slice_of"] = (self._storage(), start)
        if self._slices is None:
            self._slices = weakref.WeakSet()
        self._slices.add(part)


_REFUSAL = (
    "this npu tensor belongs to a launch that was timed but has not run, and native code asked "
    "for its address. Call its data_ptr() first, which runs the launch"
)


def catch_up_everywhere() -> None:
    for reference in list(guarded):
        if allocation := reference():
            allocation.catch_up(writes=True)


def allocation_of(storage: torch.UntypedStorage) -> Allocation | None:
    """None for other devices, and for npu storages that only point into another's memory."""
    return vars(storage).get("allocation")


def whole_of(storage: torch.UntypedStorage) -> tuple[torch.UntypedStorage, int]:
    """The storage of which this is a slice, or else itself, and the byte at which it starts."""
    return vars(storage).get("slice_of", (storage, 0))  # type: ignore[no-any-return]
