"""Owns the host memory behind npu storages, and counts it against the chip's HBM."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch

from piton.compat.torch import dispatcher, raw_storage
from piton.npu import runtime

CPU = torch.device("cpu")


class Usage:
    """Counts the bytes in live npu storages."""

    def __init__(self) -> None:
        self.current_bytes = 0
        self.peak_bytes = 0
        self._renew_lock()
        # A fork must not acquire this lock, because it also waits for other locks whose holders may
        # free memory. The child gets a new one instead.
        os.register_at_fork(after_in_child=self._renew_lock)

    def _renew_lock(self) -> None:
        self._lock = threading.RLock()  # The garbage collector may re-enter add().

    def add(self, nbytes: int) -> None:
        with self._lock:
            self.current_bytes += nbytes
            self.peak_bytes = max(self.peak_bytes, self.current_bytes)


usage = Usage()
guarded: set[weakref.ref[Allocation]] = set()  # the allocations that have a `before_access`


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
    _cpu_alias: torch.UntypedStorage | None = None
    # This is set while a deferred launch uses the memory. It is called before each host access,
    # with the address and whether the host will write.
    before_access: Callable[[int, bool], None] | None = None
    _is_exposed = False
    # The strategy of torch.multiprocessing under which the memory is shared, if it is.
    sharing_strategy: str | None = None
    _slices: weakref.WeakSet[torch.UntypedStorage] | None = None

    def __init__(self, storage: torch.UntypedStorage, memory: torch.UntypedStorage) -> None:
        self._storage = weakref.ref(storage)
        self._runtime = runtime.active
        self.memory = memory
        self.address = raw_storage.address_of(memory)
        if nbytes := memory.nbytes():
            require_capacity(nbytes)
            self._runtime.attach(self.address, nbytes)
            self._nbytes = nbytes
            usage.add(nbytes)

    @dispatcher.hidden_from_dynamo
    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if self._nbytes and not is_finalizing():
            usage.add(-self._nbytes)
            self._runtime.detach(self.address)

    @property
    def is_exposed(self) -> bool:
        """Whether code outside the device, or torch's profiler, may know the address."""
        return self._is_exposed or dispatcher.is_profiling()

    def cpu_alias(self) -> torch.UntypedStorage:
        """Returns a CPU storage over the same bytes, which keeps them alive and cannot resize."""
        cpu_alias = self._cpu_alias
        if cpu_alias is None:
            cpu_alias = raw_storage.borrow_memory(self.address, CPU, self._nbytes)
            vars(cpu_alias)["owner"] = self.memory
            self._cpu_alias = cpu_alias
        return cpu_alias

    def flush(self, writes: bool) -> None:
        """Runs the deferred launches that must precede the host's read or write of the memory."""
        if before_access := self.before_access:
            before_access(self.address, writes)

    def expose(self) -> None:
        """Stops deferring launches on this memory, because host accesses can now go unseen."""
        self._is_exposed = True
        self.flush(writes=True)

    def guard(self, before_access: Callable[[int, bool], None] | None) -> None:
        """Sets `before_access`. While it is set, torch itself is refused the address.

        So a path to the memory that does not call `flush` raises, and never reads stale bytes.
        """
        if (storage := self._storage()) is None:
            return
        if before_access is None:
            raw_storage.refuse_address(storage, None)
            self.before_access = None
            guarded.discard(weakref.ref(self))
        else:
            guarded.add(weakref.ref(self, guarded.discard))
            self.before_access = before_access
            raw_storage.refuse_address(storage, _REFUSAL)

    def move_to(self, memory: torch.UntypedStorage) -> None:
        """Points the storage and all its views at `memory`, which already holds the contents."""
        storage = self._storage()
        assert storage is not None and self.before_access is None
        address, nbytes = raw_storage.address_of(memory), memory.nbytes()
        require_capacity(nbytes - self._nbytes)
        if nbytes:
            self._runtime.attach(address, nbytes)
        if self._nbytes:
            self._runtime.detach(self.address)
        usage.add(nbytes - self._nbytes)
        raw_storage.point_at(storage, address, nbytes)
        for part in self._slices or ():
            start = min(vars(part)["slice_of"][1], nbytes)
            raw_storage.point_at(part, address + start, min(part.nbytes(), nbytes - start))
        self.memory, self.address, self._nbytes, self._cpu_alias = memory, address, nbytes, None

    def note_slice(self, part: torch.UntypedStorage) -> None:
        """Records a storage that points into this memory, so that it follows a move."""
        start = raw_storage.address_of(part) - self.address
        vars(part)["slice_of"] = (self._storage(), start)
        if self._slices is None:
            self._slices = weakref.WeakSet()
        self._slices.add(part)


_REFUSAL = (
    "this npu tensor belongs to a launch that was timed but has not run, and native code asked "
    "for its address. Call its data_ptr() first, which runs the launch"
)


def flush_all() -> None:
    for reference in list(guarded):
        if allocation := reference():
            allocation.flush(writes=True)


def allocation_of(storage: torch.UntypedStorage) -> Allocation | None:
    """Returns None for other devices, and for an npu storage that is a slice of another."""
    return vars(storage).get("allocation")


def parent_of(storage: torch.UntypedStorage) -> tuple[torch.UntypedStorage, int]:
    """Returns the storage that this one is a slice of, and its byte offset; or itself and 0."""
    return vars(storage).get("slice_of", (storage, 0))  # type: ignore[no-any-return]
