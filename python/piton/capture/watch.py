"""Watches a program's launches, and keeps one of each kernel."""

from __future__ import annotations

import builtins
import contextlib
import dataclasses
import fnmatch
import functools
import hashlib
import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np
import triton
from triton.runtime.autotuner import Heuristics

from piton import runtime
from piton.capture import Capture, tracing
from piton.capture.values import Encoder
from piton.errors import Error, InvalidInputError, UnsupportedError
from piton.frontends.triton.equivalence.sandbox import bytes_of, storages_of
from piton.frontends.triton.options import LaunchOptions
from piton.npu import uninitialised
from piton.runtime.arguments import tensors_among
from piton.runtime.deferred import memory_of

_L2_GRADES = 10
_LOWEST_ADDRESS = 1 << 16
_MOST_WORDS_TRIED = 256


@dataclasses.dataclass(frozen=True)
class Kept:
    """`capture` is an error if the launch cannot be captured."""

    capture: Capture | Error
    number: int  # among the launches of kernels that match, from 1
    cycles: float  # infinite if it failed


@dataclasses.dataclass
class _Repeats:
    """The launches that have the shapes of a kept one. Its capture gets their most common L2."""

    shapes: object
    counts: Counter[tuple[int, ...]] = dataclasses.field(default_factory=Counter)

    def add(self, call: runtime.Call, capture: Capture) -> None:
        chip = call.kernel.chip
        addresses = [storage.data_ptr() for storage in storages_of(call)]
        if len(addresses) != len(capture.storages):
            return
        l2 = runtime.current().device.l2_contents(chip.core, addresses)
        # States are alike if they hold as much of the launch's data, and as much dirty data.
        own = sum(length for storage, _, length, _ in l2 if storage >= 0)
        dirty = sum(length for _, _, length, is_dirty in l2 if is_dirty)
        all_own = sum(map(len, capture.storages)) or 1
        kind = (
            round(_L2_GRADES * own / all_own),
            round(_L2_GRADES * dirty / chip.number("l2.bytes")),
        )
        self.counts[kind] += 1
        if self.counts[kind] == max(self.counts.values()):
            capture.l2 = [list(run) for run in l2]


class _Decorators(threading.local):
    def __init__(self) -> None:
        self.stack: list[Any] = []


class Watcher:
    """It keeps the longest launch of each kernel or of all, or else launch `number`.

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
        self._repeats: dict[str, _Repeats] = {}
        self._decorators = _Decorators()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        launch = triton.JITFunction.run

        def run(function: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
            if not warmup and runtime.current().launches_for_real:
                return self._launch(launch, function, args, grid, kwargs)
            return launch(function, *args, grid=grid, warmup=warmup, **kwargs)

        # As in a profile, L2 starts empty and every launch is simulated, so that it changes L2.
        runtime.current().device.flush_l2()
        with contextlib.ExitStack() as patches:
            patches.enter_context(runtime.current().timing())
            patches.enter_context(mock.patch.object(triton.JITFunction, "run", run))
            for kind in (Heuristics, triton.runtime.Autotuner):
                patches.enter_context(mock.patch.object(kind, "run", self._noting(kind.run)))
            yield

    def require_any(self) -> None:
        if self.kept:
            return
        seen = ", ".join(f"{name} ({count})" for name, count in self.launches.items())
        if not seen:
            raise InvalidInputError("the program launched no Triton kernel")
        wanted = f"launch {self._number}" if self._number else "launch"
        raise InvalidInputError(f"there is no {wanted} of {self._kernels!r}; it launched {seen}")

    def _noting(self, inner: Any) -> Any:
        def run(decorator: Any, *args: Any, **kwargs: Any) -> Any:
            self._decorators.stack.append(decorator)
            try:
                return inner(decorator, *args, **kwargs)
            finally:
                self._decorators.stack.pop()

        return run

    def _launch(self, run: Any, function: Any, args: Any, grid: Any, kwargs: dict[str, Any]) -> Any:
        name, active = function.__name__, runtime.current()
        launch = functools.partial(run, function, *args, grid=grid, warmup=False, **kwargs)
        self.launches[name] += 1
        if not fnmatch.fnmatchcase(name, self._kernels):
            return launch()
        number = self._matched = self._matched + 1
        if self._number not in (None, number):
            return launch()
        calls, cycles = self._time(launch)
        is_longest = cycles > max(
            (self.kept[other].cycles for other in self._rivals(name)), default=0
        )
        if not is_longest and calls:
            self._note_repeat(name, calls[0])
        # Only the launch itself shows what `--check` finds, and by then its inputs have changed.
        if not is_longest and not active.settings.check:
            return launch()
        try:
            for call in calls:
                _refuse_stored_pointers(call)
            capture: Capture | Error = self._capture(function, args, grid, kwargs)
        except UnsupportedError as error:
            capture, error.kernel = error, name
        if is_longest:
            self._keep(name, Kept(capture, number, cycles))
            if calls:
                self._repeats[name] = _Repeats(_shapes_of(calls[0]))
                self._note_repeat(name, calls[0])
        try:
            return launch()
        except Error:
            self._keep(name, Kept(capture, number, math.inf))
            raise

    def _time(self, launch: Callable[[], Any]) -> tuple[list[runtime.Call], float]:
        """A launch with an earlier one's shapes and steering data counts as no time."""
        active, calls = runtime.current(), list[runtime.Call]()
        try:
            with active.collecting() as calls:
                launch()
            (call,) = calls
            key = _shapes_of(call), _steering_digest(call)
            run = None if key in self._timed else active.rehearse(*call)
            self._timed.add(key)
        except Error:
            return calls, math.inf
        return calls, run.timing.cycles if run else 0

    def _note_repeat(self, name: str, call: runtime.Call) -> None:
        capture = self.kept[name].capture if name in self.kept else None
        repeats = self._repeats.get(name)
        if isinstance(capture, Capture) and repeats and repeats.shapes == _shapes_of(call):
            repeats.add(call, capture)

    def _rivals(self, name: str) -> list[str]:
        return [other for other in self.kept if self._only_one or other == name]

    def _keep(self, name: str, kept: Kept) -> None:
        for other in self._rivals(name):
            del self.kept[other]
        self.kept[name] = kept

    def _capture(
        self, function: Any, args: tuple[Any, ...], grid: Any, kwargs: dict[str, Any]
    ) -> Capture:
        bound = function.signature.bind(
            *args, **{name: value for name, value in kwargs.items() if name in function.arg_names}
        )
        bound.apply_defaults()
        named = dict(bound.arguments)
        constants = [param.name for param in function.params if param.is_constexpr]
        above = [each for each in self._decorators.stack if _wraps(each, function)]
        derived = {}
        for name, rule in (item for each in above for item in getattr(each, "values", {}).items()):
            traced = tracing.trace(rule, kwargs | named, constants)
            if name in named and traced and len(traced) == 1:
                derived[name] = traced[0]
        hooks = (getattr(each, "best_config", triton.Config({})).pre_hook for each in above)
        hook = next(filter(None, hooks), None)
        encoder = Encoder()
        encoder.encode(function, function.__name__)
        known = vars(LaunchOptions({})).keys() - {"stream"}
        options = {k: v for k, v in kwargs.items() if k in known and k not in named}
        return Capture(
            kernel=function.__name__,
            chip=runtime.current().chip.name,
            functions=encoder.functions,
            args={k: encoder.encode(v, f"the argument {k!r}") for k, v in named.items()},
            options={k: encoder.encode(v, f"the option {k!r}") for k, v in options.items()},
            loops_over_grid=runtime.current().settings.loop_over_grid,
            grid=[int(extent) for extent in (grid(named) if callable(grid) else grid)][:3],
            grid_formulas=tracing.trace(grid, named, constants) if callable(grid) else None,
            derived=derived,
            configs=[
                {k: v for k, v in config.kwargs.items() if type(v) in (bool, int, str)}
                for each in above
                for config in getattr(each, "configs", ())
            ],
            storages=[bytes_of(storage).copy() for storage in encoder.storages],
            config_hook=hook and _name_of_hook(hook, function.__name__),
            written=_written_bits(encoder.storages) if runtime.current().settings.check else None,
        )


def _wraps(decorator: Any, function: Any) -> bool:
    return decorator is function or (hasattr(decorator, "fn") and _wraps(decorator.fn, function))


def _name_of_hook(hook: Any, kernel: str) -> str | None:
    """For the hook that `piton tune` prints, it is that of the user's hook inside, if any is."""
    name: str = getattr(hook, "__qualname__", "<unnamed>")
    if name != f"{kernel}_check":
        return name
    called = (each for each in hook.__code__.co_names if not hasattr(builtins, each))
    return next((each for each in called if each != f"{kernel}_grid"), None)


def _written_bits(storages: list[Any]) -> dict[int, bytes]:
    found = enumerate(map(uninitialised.written_bits, storages))
    return {index: bits for index, bits in found if bits is not None}


def _shapes_of(call: runtime.Call) -> object:
    return call.kernel.binary, call.grid, repr(call.kernel.describe_args(call.args))


def _steering_digest(call: runtime.Call) -> object:
    """Of the data on which the launch's time depends, such as lengths and indices."""
    memory = memory_of(call)
    if not memory.is_known:
        return object()
    digest = hashlib.sha256()
    for tensor in tensors_among(call.kernel.core_args(call.args)).values():
        if (storage := tensor.untyped_storage()).data_ptr() in memory.steers:
            digest.update(str(tensor.storage_offset()).encode())
            digest.update(bytes_of(storage).data)
    return digest.digest()


def _refuse_stored_pointers(call: runtime.Call) -> None:
    """A tensor lies elsewhere in a replay, so an address that was kept as a number is useless."""
    memory = memory_of(call)
    if memory.is_known:
        return
    numbers = [arg for arg in call.kernel.core_args(call.args) if type(arg) is int]
    for storage in (memory.storages[address] for address in memory.steers):
        words = bytes_of(storage)
        words = words[: len(words) // 8 * 8].view(np.int64)
        numbers += words[words > _LOWEST_ADDRESS][:_MOST_WORDS_TRIED].tolist()
    if any(map(runtime.current().device.holds, numbers)):
        raise UnsupportedError(
            "a capture cannot hold a launch that is given the addresses of tensors as numbers"
        )
