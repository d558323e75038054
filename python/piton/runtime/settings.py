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
from piton.chips import Chip
from piton.support.locks import Lock

# Some fields of `Settings`, by name.
Changes = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Settings:
    chip: Chip
    allow_overflow: bool = False
    check: bool = False
    time_limit: float = math.inf  # seconds on the host's clock, for one compile or one launch
    timing_only: bool = False
    loop_over_grid: bool = False  # Triton-Ascend's TRITON_ALL_BLOCKS_PARALLEL

    @functools.cached_property
    def compile_key(self) -> str:
        """The settings that can change a compiled kernel. Every cache of kernels is keyed on it."""
        return f"{self.chip.digest}-{self.allow_overflow:d}{self.loop_over_grid:d}"


class _ThreadState(threading.local):
    changes: Changes = types.MappingProxyType({})


class SettingsStack:
    """Resolves the settings in force. Each of these layers overrides those before it:

    1. the defaults, and TRITON_ALL_BLOCKS_PARALLEL;
    2. what `update` has named, which is the command line and `piton.install`;
    3. what the open profiles of parent processes name;
    4. the open `override` blocks of any thread, in the order that they began;
    5. the open `override_in_thread` blocks of this thread.
    """

    def __init__(self, chip: Chip, of_parents: Callable[[], Changes] = dict) -> None:
        self._of_parents = of_parents
        self._named: Changes = {"chip": chip}
        self._thread = _ThreadState()
        self._lock = Lock()
        self._set_blocks({})

    def current(self) -> Settings:
        loops = _core.is_switched_on("TRITON_ALL_BLOCKS_PARALLEL")
        of_parents, of_thread = self._of_parents(), self._thread.changes
        if not of_parents and not of_thread:
            return self._usual[loops]
        return self._resolve(loops, of_parents, of_thread)

    def _resolve(self, loops: bool, of_parents: Changes, of_thread: Changes) -> Settings:
        fields: dict[str, Any] = {"loop_over_grid": loops}
        for layer in (self._named, of_parents, *self._blocks.values(), of_thread):
            fields.update(layer)
        return Settings(**fields)

    def update(self, **changes: Any) -> None:
        """Changes settings for the rest of the process, even those that an open block has named."""
        with self._lock:
            self._named = {**self._named, **changes}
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
        """Ends the `override` blocks. A forked child need never reach the ends of its parent's."""
        with self._lock:
            self._set_blocks({})

    def _set_blocks(self, blocks: dict[object, Changes]) -> None:
        self._blocks = blocks
        # Most launches have no other layers, and would spend a third of their time on these.
        self._usual = {loops: self._resolve(loops, {}, {}) for loops in (False, True)}
