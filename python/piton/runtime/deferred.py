"""`piton profile --timing-only`: a launch is timed at once, and computed only if that is needed.

A skipped launch waits in a list. It runs in full when its outputs come to steer another launch,
when the host reads them, or before the host changes what it uses. So nothing ever sees a value that
a full run would not have given.

That needs every access to be seen, which the npu device ensures in two ways. Memory whose address
has been given away is exposed, and no launch on it is skipped. The memory of a skipped launch is
guarded: PyTorch cannot get its address until the launch has run.
"""

from __future__ import annotations

import dataclasses
import struct
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import torch

from piton import _core
from piton.errors import Error
from piton.runtime.arguments import tensor_of
from piton.support.locks import Lock
from piton.units import count

if TYPE_CHECKING:
    from piton.runtime import Call, Grid

_UNKNOWN = -1
# Skipped launches keep their tensors' memory. Beyond these, the oldest are computed.
_MOST_FREED_BYTES = 2 << 30
_MOST_WAITING = 2000


@dataclasses.dataclass(frozen=True)
class Memory:
    """The storages that a launch uses, by their host addresses."""

    reads: set[int]
    writes: set[int]
    steers: set[int]
    storages: dict[int, Any]  # with those that it is given and leaves alone
    is_known: bool  # or else it follows pointers that are not tensors among its arguments
    reports: bool  # it prints or asserts

    def is_exposed(self) -> bool:
        """Whether any of it can be read or written without the device's knowledge."""
        owners = (vars(storage).get("allocation") for storage in self.storages.values())
        return any(owner is None or owner.is_exposed for owner in owners)


def memory_of(call: Call) -> Memory:
    uses = _core.uses_of(call.kernel.binary)
    args = call.kernel.core_args(call.args)
    pointers = {index for index in uses.pointers if hasattr(args[index], "data_ptr")}
    used = pointers | uses.reads | uses.writes | uses.steers
    storages = {i: storage_of(args[i]) for i in used if i != _UNKNOWN}
    known = {i: storage for i, storage in storages.items() if storage is not None}
    reads, writes, steers = (
        {known[i].data_ptr() for i in indices if i in known}
        for indices in (uses.reads, uses.writes, uses.steers)
    )
    by_address = {storage.data_ptr(): storage for storage in known.values()}
    return Memory(reads, writes, steers, by_address, len(known) == len(used), uses.reports)


def storage_of(arg: Any) -> Any:
    tensor = tensor_of(arg)
    return None if tensor is None else tensor.untyped_storage()


@dataclasses.dataclass(eq=False)
class _Skipped:
    """It holds no tensor: each must leave the device when it would in a full run."""

    name: str
    binary: _core.Kernel
    grid: Grid
    args: list[Any]
    reads: set[int]
    writes: set[int]
    repeats: int = 1
    was_stopped: bool = False  # after it may have changed its own inputs

    def computes_the_same_as(self, other: _Skipped) -> bool:
        same_args = list(map(_bits, self.args)) == list(map(_bits, other.args))
        return same_args and (self.binary, self.grid) == (other.binary, other.grid)


def _frozen_args(call: Call) -> list[int | float]:
    """The arguments as plain numbers, which the script can no longer change."""
    pointers = _core.uses_of(call.kernel.binary).pointers
    numbers = []
    for index, arg in enumerate(call.kernel.core_args(call.args)):
        if index in pointers and hasattr(arg, "data_ptr"):
            numbers.append(arg.data_ptr())
        else:
            numbers.append(arg.item() if hasattr(arg, "item") else arg)
    return numbers


def _bits(number: int | float) -> int | bytes:
    """Unlike the numbers, these tell 0.0 from -0.0."""
    return struct.pack("d", number) if isinstance(number, float) else number


class SkippedLaunches:
    def __init__(self) -> None:
        self.count = 0  # launches whose outputs have not been computed
        self._waiting: list[_Skipped] = []
        self._held: dict[int, tuple[torch.UntypedStorage, weakref.ref[Any]]] = {}
        self._device = _core.Device()  # its addresses and its L2 are nobody's concern
        # A fork waits for it, since a child could not finish a launch that it got half run.
        self._lock = Lock(blocks_fork=True)

    def prepare(self, call: Call, *, for_values: bool) -> None:
        """Brings up to date what the launch uses, or only what steers it."""
        if not self._waiting:
            return
        memory = memory_of(call)
        reads, writes = (memory.reads, memory.writes) if for_values else (memory.steers, set())
        # Where a launch steers itself, more of its inputs may come to matter.
        reads = memory.reads if memory.steers & memory.writes else reads
        self._compute((reads, writes) if memory.is_known else None)

    def can_wait(self, call: Call) -> bool:
        memory = memory_of(call)
        must_run = memory.reports or memory.steers & memory.writes
        return memory.is_known and not must_run and not memory.is_exposed()

    def postpone(self, call: Call) -> None:
        memory = memory_of(call)
        args = _frozen_args(call)
        # A tensor that it never touches counts as read, since it must not move either.
        reads = memory.reads | (memory.storages.keys() - memory.writes)
        launch = _Skipped(
            call.kernel.name, call.kernel.binary, call.grid, args, reads, memory.writes
        )
        with self._lock:
            self.count += 1
            if not self._repeats_last(launch):
                self._waiting.append(launch)
                self._hold(memory.storages)
            if memory.is_exposed():  # Another thread has taken an address since `can_wait`.
                self._compute(None)

    def _before_host_access(self, address: int, writes: bool) -> None:
        self._compute(({address}, {address} if writes else set()))

    def _repeats_last(self, launch: _Skipped) -> bool:
        """A benchmark's loop computes the same values again and again."""
        if not self._waiting or launch.reads & launch.writes:
            return False
        last = self._waiting[-1]
        repeats = launch.computes_the_same_as(last)
        last.repeats += repeats
        return repeats

    def _hold(self, storages: dict[int, Any]) -> None:
        for address in storages.keys() - self._held.keys() - {0}:  # 0 is for empty tensors.
            owner = vars(storages[address])["allocation"]
            owner.guard(self._before_host_access)
            self._held[address] = (owner.memory, weakref.ref(owner))
            self._device.attach(address, owner.memory.nbytes())
        self._forget_unobservable()
        freed = sum(memory.nbytes() for memory, owner in self._held.values() if owner() is None)
        if freed > _MOST_FREED_BYTES or len(self._waiting) > _MOST_WAITING:
            self._run(self._waiting[: (len(self._waiting) + 1) // 2])

    def _forget_unobservable(self) -> None:
        wanted = {address for address, (_, owner) in self._held.items() if owner() is not None}
        if len(wanted) == len(self._held):
            return
        kept = []
        for launch in reversed(self._waiting):
            if launch.writes & wanted:
                kept.append(launch)
                wanted |= launch.reads
        self._keep(kept[::-1])

    def _compute(self, access: tuple[set[int], set[int]] | None) -> None:
        """Runs the launches that must precede some reads and writes; None stands for any."""
        with self._lock:
            if access is None:
                self._forget_unobservable()
                return self._run(self._waiting)
            reads, writes = map(set, access)
            needed = []
            for launch in reversed(self._waiting if reads or writes else []):
                if launch.writes & (reads | writes) or launch.reads & writes:
                    needed.append(launch)
                    reads |= launch.reads
                    writes |= launch.writes
            self._run(needed[::-1])

    def _run(self, launches: list[_Skipped]) -> None:
        if not launches:
            return
        done = set()  # A launch that fails goes on waiting, as do those behind it.
        try:
            for launch in launches:
                self._run_one(launch)
                done.add(launch)
                self.count -= launch.repeats
        finally:
            self._keep(other for other in self._waiting if other not in done)

    def _run_one(self, launch: _Skipped) -> None:
        if launch.was_stopped:
            raise Error(
                f"the values that {launch.name} computes in place are lost, as it was stopped part "
                "of the way through"
            )
        # One that reads what it writes cannot be run again.
        launch.was_stopped = bool(launch.reads & launch.writes)
        try:
            self._device.run(launch.binary, launch.grid, launch.args, torch.get_num_threads())
        except Error as error:
            error.kernel = launch.name
            raise

    def _keep(self, launches: Iterable[_Skipped]) -> None:
        self._waiting = list(launches)
        used = set().union(*(launch.reads | launch.writes for launch in self._waiting))
        for address in self._held.keys() - used:
            self._device.detach(address)
            if (owner := self._held.pop(address)[1]()) is not None:
                owner.guard(None)


def notice(skipped: int) -> str:
    return (
        f"TIMING ONLY: OUTPUTS WERE NOT COMPUTED for {count(skipped, 'launch')}. Any other "
        "ran in full, because the script or a later launch needed its values. Cycles are those of "
        "a full run."
    )
