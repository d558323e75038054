"""One launch on one set of inputs. Each fact about it is found when it is first needed."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import time
from collections.abc import Iterator

from piton import _core
from piton.errors import Error
from piton.frontends.triton.equivalence import elements
from piton.frontends.triton.equivalence.footprints import Footprint
from piton.frontends.triton.equivalence.outputs import Output
from piton.frontends.triton.equivalence.sandbox import Contents, Sandbox, time_allowed
from piton.runtime import Call

# Other values or other rounding can make a loop endless, so such runs have a limit: so many times
# as long as the plain run took, plus a margin.
_MOST_SLOWDOWN = 100
_MARGIN_S = 10
# The error of a sum of n atomic updates, in units of sqrt(n) times the dtype's epsilon.
_ATOMIC_NOISE = 0.3


class Run:
    def __init__(self, sandbox: Sandbox, call: Call, inputs: Contents) -> None:
        self.sandbox, self.call, self.inputs = sandbox, call, inputs
        self._seconds = 0.0
        self._noises: list[dict[object, float]] = []

    def on(self, inputs: Contents) -> Run:
        """The same launch on other inputs."""
        return Run(self.sandbox, self.call, inputs)

    @functools.cached_property
    def footprint(self) -> Footprint:
        return self.sandbox.footprint(self.call, self.inputs)

    @functools.cached_property
    def left(self) -> Contents:
        """The contents of the storages afterwards."""
        started = time.monotonic()
        left = self.sandbox.run(self.call, self.inputs)
        self._seconds = time.monotonic() - started
        return left

    @functools.cached_property
    def outputs(self) -> list[Output]:
        return Output.all_of(self.footprint, self.left)

    def limiting_variants(self) -> contextlib.AbstractContextManager[None]:
        """A time limit for a run that should take about as long as this one."""
        _ = self.left
        return time_allowed(_MOST_SLOWDOWN * self._seconds + _MARGIN_S)

    def noise(self, output: Output, outputs: list[Output]) -> Iterator[float]:
        """Estimates of how far rounding moves one of the outputs, from ever more samples.

        Each sample costs a compile and a run, and few checks need any.
        """
        atomic = self._noise_of_atomics(output)
        samples = (
            self._sample(n, outputs).get(output.key, 0) for n in range(_core.ROUNDING_SAMPLES)
        )
        return (atomic + noise for noise in itertools.accumulate(samples, max, initial=0.0))

    def _sample(self, number: int, outputs: list[Output]) -> dict[object, float]:
        if number == len(self._noises):
            noises: dict[object, float] = {}
            # A kernel that fails when it rounds differently gets no allowance for noise.
            with contextlib.suppress(Error), self.limiting_variants():
                left = self.sandbox.run_perturbed(self.call, self.inputs, number)
                found = ((each.key, each.deviation(left, self.left).bulk) for each in outputs)
                noises = {key: noise for key, noise in found if math.isfinite(noise)}
            self._noises.append(noises)
        return self._noises[number]

    def _noise_of_atomics(self, output: Output) -> float:
        """Memory rounds their running sums, where no perturbation reaches."""
        updates = [
            region.moved_bytes / region.distinct_bytes
            for region in self.footprint.of("atomic")
            if (region.storage, region.dtype) == (output.storage, output.dtype)
        ]
        return _ATOMIC_NOISE * math.sqrt(sum(updates)) * elements.EPSILON.get(output.dtype, 0)
