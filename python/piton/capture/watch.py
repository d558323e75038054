"""Listens to a program's Triton launches, and captures one launch of each kernel."""

from __future__ import annotations

import contextlib
import dataclasses
import fnmatch
import hashlib
import math
import threading
from collections import Counter
from collections.abc import Iterator

from piton import runtime
from piton.capture import Capture
from piton.capture.snapshot import capture_of, refuse_raw_addresses
from piton.compat.triton import jit_calls
from piton.errors import Error, InvalidInputError, UnsupportedError
from piton.frontends.triton.equivalence.sandbox import bytes_of, storages_of
from piton.runtime.arguments import tensors_among
from piton.runtime.events import LaunchEvent, Listener
from piton.runtime.memory_use import memory_of

# States of L2 are compared by two fractions, each rounded to this many steps.
_L2_STEPS = 10


@dataclasses.dataclass(frozen=True)
class Kept:
    """The launch that was chosen for a kernel."""

    capture: Capture | Error  # an error if the launch cannot be captured
    number: int  # its position among the launches of the matching kernels, from 1
    cycles: float  # infinite if the launch failed


@dataclasses.dataclass
class _L2Histogram:
    """Counts the states of L2 before the launches that have the same shapes as a kept launch.

    The capture gets the most common state, since a loop's first launch is not a typical one.
    """

    shapes: object
    counts: Counter[tuple[int, int]] = dataclasses.field(default_factory=Counter)

    def add(self, call: runtime.Call, capture: Capture) -> None:
        chip = call.kernel.target.chip
        addresses = [storage.data_ptr() for storage in storages_of(call)]
        if len(addresses) != len(capture.storages):
            return
        l2 = runtime.current().device.l2_contents(chip.core, addresses)
        # Two states count as one if they hold as much of the launch's data, and as much dirty data.
        own_bytes = sum(length for storage, _, length, _ in l2 if storage >= 0)
        dirty_bytes = sum(length for _, _, length, is_dirty in l2 if is_dirty)
        tensor_bytes = sum(map(len, capture.storages)) or 1
        state = (
            round(_L2_STEPS * own_bytes / tensor_bytes),
            round(_L2_STEPS * dirty_bytes / chip.number("l2.bytes")),
        )
        self.counts[state] += 1
        if self.counts[state] == max(self.counts.values()):
            capture.l2 = [list(run) for run in l2]


@dataclasses.dataclass
class _Candidate:
    """A call of a matching kernel that is in progress, and may be the one to keep."""

    jit_call: jit_calls.JitCall
    name: str
    number: int
    was_launched: bool = False  # false while it compiles
    capture: Capture | Error | None = None


class _ThreadState(threading.local):
    candidate: _Candidate | None = None


class Watcher(Listener):
    """Keeps the longest launch of each kernel whose name matches the glob `kernels`.

    With `only_one`, it keeps the longest of them all. With `number`, it keeps that launch instead.
    A launch that fails counts as the longest.
    """

    def __init__(
        self, kernels: str = "*", number: int | None = None, only_one: bool = False
    ) -> None:
        self.kept: dict[str, Kept] = {}
        self.launches: Counter[str] = Counter()
        self._kernels, self._number, self._only_one = kernels, number, only_one
        self._matched = 0
        self._timed: set[object] = set()
        self._histograms: dict[str, _L2Histogram] = {}
        self._thread = _ThreadState()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        active = runtime.current()
        # As in a profile, L2 starts empty, and every launch is simulated so that it changes L2.
        active.device.flush_l2()
        with active.events.subscribed(self), jit_calls.around_jit_calls(self._around_call):
            yield

    def require_any(self) -> None:
        if self.kept:
            return
        seen = ", ".join(f"{name} ({count})" for name, count in self.launches.items())
        if not seen:
            raise InvalidInputError("the program launched no Triton kernel")
        wanted = f"launch {self._number}" if self._number else "launch"
        raise InvalidInputError(f"there is no {wanted} of {self._kernels!r}; it launched {seen}")

    @contextlib.contextmanager
    def _around_call(self, jit_call: jit_calls.JitCall) -> Iterator[None]:
        """Makes a call's source known to `on_launch`, and keeps the call if it fails."""
        outer = self._thread.candidate
        candidate = self._thread.candidate = self._count(jit_call)
        try:
            yield
        except Error:
            if candidate is not None:
                if not candidate.was_launched:
                    self._consider(candidate, None, math.inf)
                if candidate.capture is not None:
                    self._keep(candidate.name, Kept(candidate.capture, candidate.number, math.inf))
            raise
        finally:
            self._thread.candidate = outer

    def _count(self, jit_call: jit_calls.JitCall) -> _Candidate | None:
        """Counts a call that the program itself makes. Returns None if it cannot be kept."""
        thread = runtime.current().thread
        if thread.in_trial or thread.collected is not None:
            return None
        name = jit_call.function.__name__
        self.launches[name] += 1
        if not fnmatch.fnmatchcase(name, self._kernels):
            return None
        number = self._matched = self._matched + 1
        return _Candidate(jit_call, name, number) if self._number in (None, number) else None

    def wants_launches(self) -> bool:
        return True

    def on_launch(self, event: LaunchEvent) -> None:
        candidate = self._thread.candidate
        if candidate is not None and candidate.name == event.call.kernel.name:
            candidate.was_launched = True
            self._consider(candidate, event.call, self._cycles_of(event.call))

    def _cycles_of(self, call: runtime.Call) -> float:
        """Times a launch by a dry run. One that repeats an earlier launch's work gets 0 cycles."""
        try:
            key = _shapes_of(call), _address_inputs_digest(call)
            run = None if key in self._timed else runtime.current().dry_run(*call)
        except Error:
            return math.inf
        self._timed.add(key)
        return run.timing.cycles if run else 0

    def _consider(self, candidate: _Candidate, call: runtime.Call | None, cycles: float) -> None:
        """Captures a launch if it may be needed. `call` is None if the kernel did not compile."""
        name = candidate.name
        longest = max((self.kept[other].cycles for other in self._competing(name)), default=0)
        if cycles > longest:
            candidate.capture = _try_to_capture(candidate, call)
            self._keep(name, Kept(candidate.capture, candidate.number, cycles))
            if call is not None:
                self._histograms[name] = _L2Histogram(_shapes_of(call))
        elif runtime.current().settings.check:
            # Only the launch itself shows what `--check` finds, and then its inputs have changed.
            candidate.capture = _try_to_capture(candidate, call)
        if call is not None:
            self._count_l2_state(name, call)

    def _count_l2_state(self, name: str, call: runtime.Call) -> None:
        capture = self.kept[name].capture if name in self.kept else None
        histogram = self._histograms.get(name)
        if isinstance(capture, Capture) and histogram and histogram.shapes == _shapes_of(call):
            histogram.add(call, capture)

    def _competing(self, name: str) -> list[str]:
        """Returns the keys of the kept launches that a launch of this kernel would replace."""
        return [other for other in self.kept if self._only_one or other == name]

    def _keep(self, name: str, kept: Kept) -> None:
        for other in self._competing(name):
            del self.kept[other]
        self.kept[name] = kept


def _try_to_capture(candidate: _Candidate, call: runtime.Call | None) -> Capture | Error:
    try:
        if call is not None:
            refuse_raw_addresses(call)
        return capture_of(candidate.jit_call)
    except UnsupportedError as error:
        error.kernel = candidate.name
        return error


def _shapes_of(call: runtime.Call) -> object:
    return call.kernel.binary, call.grid, repr(call.kernel.describe_args(call.args))


def _address_inputs_digest(call: runtime.Call) -> object:
    """Hashes the data on which a launch's time depends, such as lengths and indices."""
    memory = memory_of(call)
    if not memory.is_known:
        return object()  # This is equal to no other digest.
    digest = hashlib.sha256()
    for tensor in tensors_among(call.kernel.core_args(call.args)).values():
        storage = tensor.untyped_storage()
        if storage.data_ptr() in memory.address_inputs:
            digest.update(str(tensor.storage_offset()).encode())
            digest.update(bytes_of(storage).data)
    return digest.digest()
