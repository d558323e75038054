"""Deferred launches, which are timed at once but computed only if their values are needed.

`piton profile --timing-only` and `piton tune` defer launches. A deferred launch waits in a list. It
is computed when another launch's addresses depend on its outputs, when the host reads them, or
before the host changes a tensor that it uses. So nothing ever sees a value that a full run would
not have given.

This works only if every access is seen, which the npu device ensures in two ways. A storage whose
address has been given to other code is *exposed*, and no launch on it is deferred. The storages of
a deferred launch are *guarded*: PyTorch cannot get their addresses until the launch has run.
"""

from __future__ import annotations

import dataclasses
import struct
import weakref
from collections.abc import Iterable
from typing import Any

import torch

from piton import _core
from piton.errors import Error
from piton.runtime.calls import Call, Grid
from piton.runtime.memory_use import memory_of
from piton.support.locks import Lock

# Deferred launches keep the memory of tensors that the script has freed. Past either of these
# limits, the older half of the launches is computed.
_MAX_FREED_BYTES = 2 << 30
_MAX_PENDING = 2000


@dataclasses.dataclass(eq=False)
class _DeferredLaunch:
    """A launch that has not been computed yet.

    It holds addresses instead of tensors, so that tensors are freed when they would be in a full
    run.
    """

    name: str
    binary: _core.Kernel
    grid: Grid
    args: list[int | float]
    reads: set[int]
    writes: set[int]
    repeats: int = 1  # the number of identical launches in a row that this one stands for
    inputs_are_lost: bool = False  # it works in place, and an attempt to run it did not finish

    def computes_the_same_as(self, other: _DeferredLaunch) -> bool:
        same_args = list(map(_bits, self.args)) == list(map(_bits, other.args))
        return same_args and (self.binary, self.grid) == (other.binary, other.grid)


def _frozen_args(call: Call) -> list[int | float]:
    """Returns the arguments as plain numbers, which the script can no longer change."""
    pointers = _core.uses_of(call.kernel.values_binary).pointers
    numbers = []
    for index, arg in enumerate(call.kernel.core_args(call.args)):
        if index in pointers and hasattr(arg, "data_ptr"):
            numbers.append(arg.data_ptr())
        else:
            numbers.append(arg.item() if hasattr(arg, "item") else arg)
    return numbers


def _bits(number: int | float) -> int | bytes:
    """Returns a form of the number in which 0.0 and -0.0 compare as different."""
    return struct.pack("d", number) if isinstance(number, float) else number


class DeferredLaunches:
    def __init__(self) -> None:
        self.count = 0  # the number of launches whose outputs have not been computed
        self.pending: list[_DeferredLaunch] = []  # oldest first
        # Maps the address of each storage that a pending launch uses to its memory and allocation.
        self._held: dict[int, tuple[torch.UntypedStorage, weakref.ref[Any]]] = {}
        # Launches are computed on a device of their own, so that they do not disturb the real one.
        self._device = _core.Device()
        # A launch's addresses are checked, and reported, before it is deferred.
        self._device.drop_stray_stores(True)
        # A fork waits for this lock, since the child could not finish a half-computed launch.
        self._lock = Lock(blocks_fork=True)

    def compute_inputs(self, call: Call, *, for_values: bool) -> None:
        """Computes the deferred launches that must run before `call`.

        If `call` is only going to be timed, only the inputs of its address slice matter.
        """
        if not self.pending:
            return
        memory = memory_of(call)
        if not memory.is_known:
            self._compute_all()
        elif for_values:
            self._compute_before(memory.reads, memory.writes)
        elif memory.writes_address_inputs:
            # Any input can reach an address, by way of a value that the launch stores.
            self._compute_before(memory.reads, set())
        else:
            self._compute_before(memory.address_inputs, set())

    def can_defer(self, call: Call) -> bool:
        memory = memory_of(call)
        must_run = memory.prints_or_asserts or memory.writes_address_inputs
        return memory.is_known and not must_run and not memory.is_exposed()

    def defer(self, call: Call) -> None:
        memory = memory_of(call)
        # A tensor that the kernel never touches counts as read, since it must not move either.
        reads = memory.reads | (memory.storages.keys() - memory.writes)
        kernel = call.kernel
        launch = _DeferredLaunch(
            kernel.name, kernel.values_binary, call.grid, _frozen_args(call), reads, memory.writes
        )
        with self._lock:
            self.count += 1
            if self._repeats_last(launch):
                self.pending[-1].repeats += 1
            else:
                self.pending.append(launch)
                self._hold(memory.storages)
            # Another thread may have taken a tensor's address since `can_defer`.
            if memory.is_exposed():
                self._compute_all()

    def _before_host_access(self, address: int, writes: bool) -> None:
        self._compute_before({address}, {address} if writes else set())

    def _repeats_last(self, launch: _DeferredLaunch) -> bool:
        """Returns whether the launch only recomputes the last one's values, as in a benchmark."""
        if not self.pending or launch.reads & launch.writes:
            return False
        return launch.computes_the_same_as(self.pending[-1])

    def _hold(self, storages: dict[int, Any]) -> None:
        """Guards a new launch's storages, and keeps their memory alive."""
        for address in storages.keys() - self._held.keys() - {0}:  # Empty tensors have address 0.
            allocation = vars(storages[address])["allocation"]
            allocation.guard(self._before_host_access)
            self._held[address] = (allocation.memory, weakref.ref(allocation))
            self._device.attach(address, allocation.memory.nbytes())
        self._drop_dead_launches()
        freed = sum(memory.nbytes() for memory, owner in self._held.values() if owner() is None)
        if freed > _MAX_FREED_BYTES or len(self.pending) > _MAX_PENDING:
            self._run(self.pending[: (len(self.pending) + 1) // 2])

    def _drop_dead_launches(self) -> None:
        """Forgets the launches whose outputs cannot reach any tensor that is still alive."""
        live = {address for address, (_, owner) in self._held.items() if owner() is not None}
        if len(live) == len(self._held):
            return
        kept = []
        for launch in reversed(self.pending):
            if launch.writes & live:
                kept.append(launch)
                live |= launch.reads
        self._keep_only(kept[::-1])

    def _compute_all(self) -> None:
        with self._lock:
            self._drop_dead_launches()
            self._run(self.pending)

    def _compute_before(self, reads: set[int], writes: set[int]) -> None:
        """Computes the launches that these accesses depend on, directly or through others."""
        reads, writes = set(reads), set(writes)
        with self._lock:
            if not reads and not writes:
                return
            needed = []
            for launch in reversed(self.pending):
                if launch.writes & (reads | writes) or launch.reads & writes:
                    needed.append(launch)
                    reads |= launch.reads
                    writes |= launch.writes
            self._run(needed[::-1])

    def _run(self, launches: list[_DeferredLaunch]) -> None:
        """Computes launches in order. If one fails, it and those after it stay pending."""
        if not launches:
            return
        done = set()
        try:
            for launch in launches:
                self._run_one(launch)
                done.add(launch)
                self.count -= launch.repeats
        finally:
            self._keep_only(other for other in self.pending if other not in done)

    def _run_one(self, launch: _DeferredLaunch) -> None:
        if launch.inputs_are_lost:
            raise Error(
                f"the values that {launch.name} computes in place are lost, as it was stopped part "
                "of the way through"
            )
        # A launch that overwrites its own inputs cannot be retried if this attempt is interrupted.
        launch.inputs_are_lost = bool(launch.reads & launch.writes)
        try:
            self._device.run(launch.binary, launch.grid, launch.args, torch.get_num_threads())
        except Error as error:
            error.kernel = launch.name
            raise

    def _keep_only(self, launches: Iterable[_DeferredLaunch]) -> None:
        """Replaces the pending launches, and releases the storages that none of them uses."""
        self.pending = list(launches)
        used = set().union(*(launch.reads | launch.writes for launch in self.pending))
        for address in self._held.keys() - used:
            self._device.detach(address)
            _, owner = self._held.pop(address)
            if (allocation := owner()) is not None:
                allocation.guard(None)
