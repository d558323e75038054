"""The settings that decide how a kernel is compiled and launched, and how calls change them."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import threading
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from piton import _core
from piton.support.locks import Lock
from piton.target import Target

# New values for some fields of `Settings`, by name.
Changes = Mapping[str, Any]
_NO_CHANGES: Changes = types.MappingProxyType({})


@dataclasses.dataclass(frozen=True)
class Settings:
    target: Target
    compiler: str = "auto"  # "auto", "vendor" or "builtin"
    allow_overflow: bool = False
    allow_stray_stores: bool = False
    check: bool = False
    time_limit: float = math.inf  # seconds on the host's clock, for one compile or one launch
    timing_only: bool = False
    loop_over_grid: bool = False  # folds every grid into a loop, as TRITON_ALL_BLOCKS_PARALLEL does
    # These pair a kernel's name with a file of the vendor's IR, to use in place of a compile.
    dumps: tuple[tuple[str, str], ...] = ()

    def dump_for(self, kernel: str) -> str | None:
        return None if self.compiler == "builtin" else dict(self.dumps).get(kernel)

    @functools.cached_property
    def compile_key(self) -> str:
        """The settings that can change a compiled kernel. Every cache of kernels is keyed on it."""
        switches = f"{self.allow_overflow:d}{self.loop_over_grid:d}"
        return f"{self.target.digest}-{self.compiler}-{switches}{self.dumps or ''}"


class _ThreadState(threading.local):
    changes: Changes = _NO_CHANGES


class SettingsStack:
    """Resolves the settings in force. Each of these layers overrides those before it:

    1. the defaults, and TRITON_ALL_BLOCKS_PARALLEL;
    2. the command line and `piton.install`, which call `update`;
    3. the chip and the compiler of a profile that is open in a parent process;
    4. the open `override` blocks of any thread, in the order that they began;
    5. the open `override_in_thread` blocks of this thread.
    """

    def __init__(self, target: Target) -> None:
        # In a child process, the profiler sets this to a function that returns layer 3.
        self.of_parents: Callable[[], Changes] | None = None
        self._installed: Changes = {"target": target}
        self._thread = _ThreadState()
        self._lock = Lock()
        self._set_blocks({})

    def current(self) -> Settings:
        loops = _core.is_switched_on("TRITON_ALL_BLOCKS_PARALLEL")
        of_thread = self._thread.changes
        if self.of_parents is None and of_thread is _NO_CHANGES:
            return self._resolved[loops]
        of_parents = self.of_parents() if self.of_parents else _NO_CHANGES
        if not of_parents and not of_thread:
            return self._resolved[loops]
        return self._resolve(loops, of_parents, of_thread)

    def _resolve(self, loops: bool, of_parents: Changes, of_thread: Changes) -> Settings:
        fields: dict[str, Any] = {}
        for layer in (self._installed, of_parents, *self._blocks.values(), of_thread):
            fields.update(layer)
        # Triton-Ascend 3.6 ignores the variable, and decides for each kernel.
        fields.setdefault("loop_over_grid", loops and fields["target"].toolchain.front_end == "3.2")
        return Settings(**fields)

    def update(self, **changes: Any) -> None:
        """Changes settings for the rest of the process, even those that an open block overrides."""
        with self._lock:
            self._installed = {**self._installed, **changes}
            self._set_blocks(
                {
                    key: {name: value for name, value in block.items() if name not in changes}
                    for key, block in self._blocks.items()
                }
            )

    @contextlib.contextmanager
    def override(self, **changes: Any) -> Iterator[None]:
        """Changes settings for all threads. Blocks of different threads may end in any order."""
        key = object()
        with self._lock:
            self._set_blocks({**self._blocks, key: changes})
        try:
            yield
        finally:
            with self._lock:
                self._set_blocks({k: block for k, block in self._blocks.items() if k is not key})

    @contextlib.contextmanager
    def override_in_thread(self, **changes: Any) -> Iterator[None]:
        before = self._thread.changes
        self._thread.changes = {**before, **changes}
        try:
            yield
        finally:
            self._thread.changes = before

    def end_overrides(self) -> None:
        """Ends all `override` blocks, since a forked child may never leave its parent's blocks."""
        with self._lock:
            self._set_blocks({})

    def _set_blocks(self, blocks: dict[object, Changes]) -> None:
        self._blocks = blocks
        # Layers 3 and 5 are usually empty. That case is resolved here once, and not at each launch.
        self._resolved = {loops: self._resolve(loops, {}, {}) for loops in (False, True)}
