"""Checks that another config of a kernel gives the result of the original (docs/how-to/tune.md).

`piton tune`, generated autotune configs and `CapacityError` offer a config only if it passes.

sandbox     runs a launch on other contents       footprints  the bytes that it touches
runs        one launch on one set of inputs       inputs      makes further inputs
coverage    whether a config touches all data     outputs     how far its values lie off
"""

from __future__ import annotations

import functools
import zlib
from typing import Any

import numpy as np

from piton.errors import Error, MemoryFault, UnsupportedError
from piton.frontends.triton.equivalence import elements
from piton.frontends.triton.equivalence.coverage import Coverage
from piton.frontends.triton.equivalence.footprints import Footprint, count_bits
from piton.frontends.triton.equivalence.inputs import FURTHER_INPUTS, further_runs, poisoned
from piton.frontends.triton.equivalence.outputs import Deviation, Output
from piton.frontends.triton.equivalence.runs import Run
from piton.frontends.triton.equivalence.sandbox import Sandbox, storages_of
from piton.runtime import Call
from piton.runtime.arguments import tensor_of
from piton.runtime.memory_use import memory_of

# Any float may be off by this much, for the order of the sums inside an fp32 dot or reduction.
LEAST_TOLERANCE = 2.0**-16
# Beyond that it may be off by so many times the original's rounding noise. A config that adds in
# more steps may use its own noise, up to so many times what the original allows.
_NOISE_FACTOR = 4
_MOST_GROWTH = 16
_MOST_ERROR = 0.25  # whatever the noise, since an output that noisy proves nothing
_LARGE_BYTES = 1 << 24


class WrongResultError(Error):
    """A config does not give the original's result."""


class UncoveredDataError(WrongResultError):
    """A config leaves part of `tensor` unread or unwritten. The line is the original's access."""

    tensor = ""
    access = ""


class Reference:
    """The original launch, against which configs are checked. Its tensors must not change.

    `tolerance` replaces the limits that come from dtypes and rounding noise.
    """

    def __init__(
        self, original: Call, tolerance: float | None = None, further_inputs: int = FURTHER_INPUTS
    ) -> None:
        self._sandbox, self._tolerance = Sandbox(original), tolerance
        self.footprint = self._sandbox.footprint(original, self._sandbox.contents)
        if self.footprint.stray and not memory_of(original).is_known:
            raise UnsupportedError("the launch reads memory that is not among its arguments")
        given = Run(self._sandbox, original, poisoned(self._sandbox.contents, self.footprint))
        given.footprint = self.footprint
        _ = given.outputs
        made_up = further_runs(given, further_inputs)
        # Made-up inputs come first, since they reject more.
        self._given, self._runs = given, [*made_up, given]
        self._coverage = Coverage(self._runs[0], can_probe=bool(made_up))
        self._errors: dict[object, dict[str, float]] = {}  # of the computations that have passed

    @classmethod
    def quick(cls, original: Call) -> Reference:
        """For a program that is waiting. A large launch gets just one set of made-up inputs."""
        is_large = sum(storage.nbytes() for storage in storages_of(original)) > _LARGE_BYTES
        return cls(original, further_inputs=1 if is_large else FURTHER_INPUTS)

    @property
    def input_count(self) -> int:
        return len(self._runs)

    @functools.cached_property
    def least_bytes_written(self) -> int:
        """No config that writes fewer can be right."""
        stores = self.footprint.of("store")
        counts = {
            region.storage: count_bits(self.footprint.outside(region, "load"))
            for region in sorted(stores, key=lambda region: region.distinct_bytes)
        }
        return sum(counts.values())

    def screen(self, config: Call) -> list[tuple[str, float]]:
        """The first part of `check`, which takes one run and stops most wrong configs."""
        return self._check_values(self._runs[0], self._covering_run(config))

    def check(self, config: Call) -> dict[str, float]:
        """Returns the largest error in each output, or raises what is wrong with the config."""
        run = self._covering_run(config)
        hazards, left = self._sandbox.run_checked(config, run.inputs)
        if left is not None:
            run.left = left
        # Configs that differ only in options compute the same, if one run confirms it bit for bit.
        key = self._computation(run)
        if key not in self._errors:
            errors = self._check_values(self._runs[0], run)
            for original in self._runs[1:]:
                errors += self._check_values(original, run.on(original.inputs))
            self._errors[key] = dict(sorted(errors))  # in which the largest of a name comes last
        for hazard in hazards:
            if type(hazard) not in self._own_hazards:
                raise hazard
        return self._errors[key]

    def _covering_run(self, config: Call) -> Run:
        """The config on the first set of inputs, if it touches what the original does."""
        run = Run(self._sandbox, config, self._runs[0].inputs)
        self._check_accesses(self._runs[0].footprint, run.footprint)
        return run

    def _computation(self, run: Run) -> object:
        """All of a run but its options: the source with its sizes, the launch, and what it left."""
        kernel: Any = run.call.kernel
        numbers = [arg for arg in run.call.args if tensor_of(arg) is None]
        left = [zlib.crc32(run.left[output.storage].data) for output in self._runs[0].outputs]
        return str(kernel.tile_ir), run.call.grid, repr(numbers), *left

    @functools.cached_property
    def _own_hazards(self) -> set[type]:
        first = self._runs[0]
        return set(map(type, self._sandbox.run_checked(first.call, first.inputs)[0]))

    def _check_accesses(self, original: Footprint, config: Footprint) -> None:
        if config.stray and not original.stray:
            raise MemoryFault(config.stray)
        if (left_out := self._coverage.left_out(config)) is None:
            return
        region, missed = left_out
        size = elements.size_of(region.dtype)
        error = UncoveredDataError(
            f"it never {region.access}s {count_bits(missed) // size} of the "
            f"{region.distinct_bytes // size} elements of {region.name} that the original "
            f"{region.access}s on line {region.line}",
            file=region.file,
            line=region.line,
        )
        error.tensor, error.access = region.name, region.access
        raise error

    def _check_values(self, original: Run, run: Run) -> list[tuple[str, float]]:
        where = "" if original is self._given else "on made-up inputs, "
        errors = []
        for output in original.outputs:
            deviation = output.deviation(run.left)
            if not self._is_rounding(deviation, output, original, run):
                got = output.value_at(deviation.worst, run.left[output.storage])
                raise WrongResultError(
                    f"{where}{deviation.count} of the {output.count} elements of {output.name} "
                    f"differ; element {deviation.worst} is {got:.7g}, "
                    f"not {output.value_at(deviation.worst):.7g}"
                )
            errors.append((output.name, deviation.error))
        for storage, (wanted, got_bytes) in enumerate(zip(original.left, run.left, strict=True)):
            if wanted is got_bytes:
                continue
            changed = np.packbits(wanted != got_bytes, bitorder="little")
            for output in original.outputs:
                if output.storage == storage:
                    changed &= ~output.bits
            if changed.any():
                names = [
                    r.name for r in run.footprint.of("store", "atomic") if r.storage == storage
                ]
                raise WrongResultError(
                    f"it changes {count_bits(changed)} bytes of {', '.join(sorted(set(names)))} "
                    "that the original leaves alone"
                )
        return errors

    def _is_rounding(self, deviation: Deviation, output: Output, original: Run, run: Run) -> bool:
        is_float = elements.is_float(output.dtype)
        if self._tolerance is not None:
            return deviation.error <= (self._tolerance if is_float else 0)
        least, excess = LEAST_TOLERANCE if is_float else 0, deviation.excess
        if excess <= least or excess > _MOST_ERROR:
            return excess <= least
        for noise in original.noise(output, original.outputs):
            if excess <= (limit := least + _NOISE_FACTOR * noise):
                return True
        if excess > _MOST_GROWTH * (limit + elements.EPSILON.get(output.dtype, 0)):
            return False
        return any(
            excess <= least + _NOISE_FACTOR * noise for noise in run.noise(output, original.outputs)
        )
