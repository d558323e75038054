"""Simulating a launch again with one change, to see what that would save."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

from piton import _core
from piton.errors import Error
from piton.profiling.model import Row
from piton.runtime.events import SimulatedLaunch

DryRun = Callable[..., SimulatedLaunch | None]

# Advice must save this share of the time.
WORTHWHILE = 0.1


@dataclasses.dataclass(frozen=True)
class WhatIf:
    change: str
    options: dict[str, Any] | None  # the launch options that make the change, if any do
    l2: str
    before_us: float
    after_us: float

    @property
    def gain(self) -> float:
        return 1 - self.after_us / self.before_us

    def to_row(self) -> Row:
        return vars(self) | {"saved_us": self.before_us - self.after_us}

    def __str__(self) -> str:
        return (
            f"Simulated with {self.change}: {self.after_us:.2f} us in place of "
            f"{self.before_us:.2f} ({self.l2} L2), which saves {min(self.gain, 0.99):.0%}"
        )


@dataclasses.dataclass
class Tried:
    """The results for one launch, which launches that are much like it share."""

    baseline: tuple[str, float] | None = None  # the state of L2, and the time with no change
    can_repeat: bool = True
    results: dict[str, WhatIf | None] = dataclasses.field(default_factory=dict)


class WhatIfs:
    """Each method gives None if the change cannot be tried, as when it overflows a memory."""

    def __init__(self, run: SimulatedLaunch, dry_run: DryRun | None, tried: Tried) -> None:
        self._run, self._dry_run, self._tried = run, dry_run, tried

    def options(self, options: dict[str, Any]) -> WhatIf | None:
        change = ", ".join(f"{name}={value!r}" for name, value in options.items())
        return self._try(change, options, shown=options)

    def loop_over_grid(self) -> WhatIf | None:
        return self._try(
            "one program on each core, looping over the grid", {"loop_over_grid": True}
        )

    def contiguous(self, places: Iterable[tuple[str, int]]) -> WhatIf | None:
        request = _core.Request()
        request.contiguous_lines = chosen = set(places)
        lines = sorted(str(line) for _, line in chosen)
        where = f"line{'s' * (len(lines) > 1)} {', '.join(lines)}"
        return self._try(f"the tiles of {where} contiguous and aligned", request=request)

    def even_spread(self) -> WhatIf | None:
        request = _core.Request()
        request.spreads_evenly = True
        return self._try("the same work spread evenly over all cores", request=request)

    def _try(
        self,
        change: str,
        options: dict[str, Any] | None = None,
        request: _core.Request | None = None,
        shown: dict[str, Any] | None = None,
    ) -> WhatIf | None:
        if (baseline := self._baseline()) is None:
            return None
        if change not in self._tried.results:
            l2, before_us = baseline
            timing = self._time(l2, options, request)
            after_us = timing and round(timing.cycles) / self._run.kernel.chip.mhz
            self._tried.results[change] = (
                WhatIf(change, shown, l2, before_us, after_us) if after_us else None
            )
        return self._tried.results[change]

    def _baseline(self) -> tuple[str, float] | None:
        """The launch has changed L2, so it is repeated from the state that comes nearest."""
        tried, real = self._tried, self._run.timing
        if tried.baseline or not tried.can_repeat:
            return tried.baseline
        states = [self._run.l2]
        if states == ["carry"]:
            states = ["empty", "warm"] if real.hbm_read_bytes else ["warm", "empty"]
            if real.hbm_write_bytes:
                states.insert(0, "cold")
        cycles: dict[str, float] = {}
        for l2 in states:
            timing = self._time(l2)
            # A kernel that overwrote what steers it would now do other work.
            if timing is None or _work(timing) != _work(real):
                tried.can_repeat = False
                return None
            cycles[l2] = timing.cycles
            if abs(timing.cycles / real.cycles - 1) < WORTHWHILE / 2:
                break
        l2 = min(cycles, key=lambda state: abs(cycles[state] - real.cycles))
        tried.baseline = l2, round(cycles[l2]) / self._run.kernel.chip.mhz
        return tried.baseline

    def _time(
        self, l2: str, options: dict[str, Any] | None = None, request: _core.Request | None = None
    ) -> _core.Timing | None:
        run = self._run
        if self._dry_run is None:
            return None
        request = request or _core.Request()
        request.tiles_start_in_l2, request.empties_l2 = l2 == "warm", l2 == "empty"
        l2 = "cold" if l2 == "empty" else l2
        try:
            again = self._dry_run(
                run.kernel, run.grid, run.args, options=options, l2=l2, request=request
            )
        except Error:
            return None
        return again.timing if again else None


def _work(timing: _core.Timing) -> tuple[int, ...]:
    return timing.gm_read_bytes, timing.gm_write_bytes, timing.cube_flops, timing.vector_flops


def best(*tried: WhatIf | None) -> WhatIf | None:
    """The first of those that come close to the greatest gain, if that is worthwhile."""
    helpful = [each for each in tried if each and each.gain >= WORTHWHILE]
    most = max((each.gain for each in helpful), default=0)
    return next((each for each in helpful if each.gain >= most - WORTHWHILE / 4), None)
