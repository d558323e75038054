"""Generates extra inputs for a launch, since benchmarks often fill theirs with zeros or `arange`.

Floats become random, and index tables are permuted. Lengths and offsets must stay valid, but
nothing marks a tensor as holding them. So an integer tensor that addresses, masks or branches
depend on is changed only if each program then still moves as many bytes as before.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from piton.errors import Error
from piton.frontends.triton.equivalence import elements
from piton.frontends.triton.equivalence.elements import Array
from piton.frontends.triton.equivalence.footprints import Footprint, element_mask, union
from piton.frontends.triton.equivalence.runs import Run
from piton.frontends.triton.equivalence.sandbox import Contents

# A distribution maps normal random numbers to the new values.
Distribution = Callable[[Array], Array]

# Values of one sign expose faults that mixed signs hide, such as a maximum that includes padding.
_DISTRIBUTIONS: tuple[Distribution, ...] = (
    lambda normal: normal,
    lambda normal: (1 + np.abs(normal)) / 4,
    lambda normal: -(1 + np.abs(normal)) / 4,
)
EXTRA_INPUTS = len(_DISTRIBUTIONS)
_PERIOD = 1_048_573  # a prime; for speed, the random numbers repeat after this many
_SMALL_INTEGERS = 16
_POISON = 0xFF  # NaN in every float type
_OTHER_POISON = 0x5A  # since -1 may be the right value of an integer


def poisoned(inputs: Contents, footprint: Footprint, byte: int = _POISON) -> Contents:
    """Fills the storages that the launch only stores to, so that a missing store shows."""
    stored = {region.storage for region in footprint.of("store")}
    stored -= {region.storage for region in footprint.of("load", "atomic")}
    return [np.full_like(each, byte) if at in stored else each for at, each in enumerate(inputs)]


def extra_runs(given: Run, count: int) -> list[Run]:
    """Returns runs of the launch on up to `count` generated input sets that are valid for it."""
    runs: list[Run] = []
    distributions = (_in_bands, *_DISTRIBUTIONS) if count == 1 else _DISTRIBUTIONS
    for seed, distribution in enumerate(distributions):
        if len(runs) == count:
            break
        run = _varied(given, distribution, seed)
        if run is not None and _count_not_finite(run) <= _count_not_finite(given):
            runs.append(run)
    if not runs and (run := _varied(given, _with_the_same_signs, len(_DISTRIBUTIONS))):
        runs.append(run)
    return runs


def _in_bands(normal: Array) -> Array:
    """Applies each distribution to a part of the values, for a launch that gets one input set."""
    bands = np.array_split(normal, len(_DISTRIBUTIONS))
    return np.concatenate([each(band) for each, band in zip(_DISTRIBUTIONS, bands, strict=True)])


def _with_the_same_signs(normal: Array) -> Array:
    """Returns magnitudes only: each will take the sign of the value that it replaces.

    This is the last resort, for a kernel that needs some inputs positive and others negative.
    """
    return (1 + np.abs(normal)) / 16  # type: ignore[no-any-return]


def _count_not_finite(run: Run) -> int:
    return sum(output.count_not_finite() for output in run.outputs)


def _varied(given: Run, distribution: Distribution, seed: int) -> Run | None:
    # An integer outside the address slice may still be asserted on, or index into a tile.
    for varies_integers in (True, False):
        with contextlib.suppress(Error):
            generator = _InputGenerator(given, distribution, seed)
            generator.vary_address_inputs()
            run = generator.with_data_varied(varies_integers)
            with given.time_limit_for_variants():
                _ = run.outputs
            return run
    return None


class _InputGenerator:
    """Builds one input set, by replacing the contents of one storage after another."""

    def __init__(self, given: Run, distribution: Distribution, seed: int) -> None:
        self._given = self._run = given
        self._distribution = distribution
        self._random = np.random.default_rng(seed)
        self._address_inputs = given.sandbox.address_inputs(given.call)

    def vary_address_inputs(self) -> None:
        """Changes the storages that addresses, masks and branches depend on, where that
        is valid.
        """
        written = {region.storage for region in self._run.footprint.of("store", "atomic")}
        for storage, dtype in self._loaded():
            is_lock_or_counter = storage in written and not elements.is_float(dtype)
            if storage in self._address_inputs and not is_lock_or_counter:
                self._run = self._first_valid(storage, dtype) or self._run

    def with_data_varied(self, varies_integers: bool) -> Run:
        """Returns a run in which the remaining inputs, the plain data, are changed too."""
        inputs = list(self._run.inputs)
        for storage, dtype in self._loaded():
            if storage not in self._address_inputs and (
                varies_integers or elements.is_float(dtype)
            ):
                candidates = self._candidates(inputs[storage], storage, dtype)
                inputs[storage] = next(candidates, (inputs[storage], False))[0]
        run = self._run.on(poisoned(inputs, self._run.footprint, _OTHER_POISON))
        run.footprint = self._run.footprint
        return run

    def _loaded(self) -> list[tuple[int, str]]:
        """Lists the loaded storages. One that only atomics touch keeps the host's initial value."""
        return list(dict.fromkeys((r.storage, r.dtype) for r in self._run.footprint.of("load")))

    def _first_valid(self, storage: int, dtype: str) -> Run | None:
        """Returns a run on the first candidate contents with which the launch stays valid."""
        before, inputs = self._run.footprint, self._run.inputs
        for candidate, is_table in self._candidates(inputs[storage], storage, dtype):
            run = self._run.on([*inputs[:storage], candidate, *inputs[storage + 1 :]])
            with contextlib.suppress(Error), self._given.time_limit_for_variants():
                after = run.footprint
                does_the_same_work = (
                    after.work_checksum == before.work_checksum
                    and after.overwritten_bytes <= before.overwritten_bytes
                )
                if (before.out_of_bounds or not after.out_of_bounds) and (
                    does_the_same_work or not is_table
                ):
                    return run
        return None

    def _candidates(
        self, contents: Array, storage: int, dtype: str
    ) -> Iterator[tuple[Array, bool]]:
        """Yields new contents for the storage, each with whether it is meant as an index table."""
        regions = [region for region in self._run.footprint.regions if region.storage == storage]
        loads = [region for region in regions if (region.access, region.dtype) == ("load", dtype)]
        old = elements.words(contents, dtype)
        # A config may read what the original does not, so a storage of floats is replaced entirely.
        is_whole = elements.is_float(dtype) and all(region.dtype == dtype for region in regions)
        chosen = slice(None) if is_whole else element_mask(union(loads), dtype, contents)
        for words, is_table in self._new_words(old[chosen], dtype, storage in self._address_inputs):
            changed = contents.copy()
            elements.words(changed, dtype)[chosen] = words
            yield changed, is_table

    def _new_words(
        self, old: Array, dtype: str, feeds_addresses: bool
    ) -> Iterator[tuple[Array, bool]]:
        if elements.is_float(dtype):
            yield self._random_floats(old, dtype), False
        elif len(old) < 2:
            return
        elif old.min() != old.max():
            # Sorted values with repeats are segment ids or the like, which must stay sorted.
            if np.diff(old).min() != 0:
                yield self._random.permutation(old), True
        elif feeds_addresses and elements.size_of(dtype) == 1:  # a mask
            yield self._random.integers(0, 2, len(old)), False
        elif old[0] in (0, 1):
            # Nothing says how large an index may be, so the range shrinks until one is valid.
            for limit in (len(old), _SMALL_INTEGERS, 2) if feeds_addresses else (_SMALL_INTEGERS,):
                yield self._random.permutation(len(old)) % limit, True

    def _random_floats(self, old: Array, dtype: str) -> Array:
        """Returns random words. Infinities are kept, since they act as masks."""
        normal = self._random.standard_normal(min(len(old), _PERIOD), np.float32)
        fresh = elements.encode(self._distribution(normal), dtype)
        infinity, sign = elements.encode(np.array([np.inf, -0.0]), dtype)
        new = np.empty_like(old)
        is_any_finite = False
        for start in range(0, len(old), _PERIOD):
            before, after = old[start : start + _PERIOD], new[start : start + _PERIOD]
            after[:] = fresh[: len(after)]
            if self._distribution is _with_the_same_signs:
                after |= before & sign
            magnitudes = before & ~sign
            is_any_finite = is_any_finite or bool(magnitudes.min() < infinity)
            if is_any_finite:
                np.copyto(after, before, where=magnitudes == infinity)
        return new
