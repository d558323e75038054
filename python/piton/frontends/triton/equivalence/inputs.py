"""Makes further inputs for a launch, since benchmarks fill theirs with zeros and `arange`.

Floats become random, and index tables are permuted. Lengths and offsets must stay valid, and
nothing marks them as such, so the launch itself decides: an integer tensor that steers it is
changed only if each program then still moves as many bytes as before.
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

# Each maps normal random numbers to the new values.
Distribution = Callable[[Array], Array]

# Values of one sign show what sums of mixed signs and maxima over padding hide.
_DISTRIBUTIONS: tuple[Distribution, ...] = (
    lambda normal: normal,
    lambda normal: (1 + np.abs(normal)) / 4,
    lambda normal: -(1 + np.abs(normal)) / 4,
)
FURTHER_INPUTS = len(_DISTRIBUTIONS)
_PERIOD = 1_048_573  # a prime; random numbers repeat after so many, which is quicker
_SMALL_INTEGERS = 16
_POISON = 0xFF  # NaN in every float type
_OTHER_POISON = 0x5A  # since -1 may be the right value of an integer


def poisoned(inputs: Contents, footprint: Footprint, byte: int = _POISON) -> Contents:
    """Overwrites what the launch only stores to, so that what is there excuses nothing."""
    stored = {region.storage for region in footprint.of("store")}
    stored -= {region.storage for region in footprint.of("load", "atomic")}
    return [np.full_like(each, byte) if at in stored else each for at, each in enumerate(inputs)]


def further_runs(given: Run, count: int) -> list[Run]:
    """The launch on up to `count` sets of made-up inputs, each of which it can take."""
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
    """For a launch that gets just one set: some rows of a large tensor have each distribution."""
    bands = np.array_split(normal, len(_DISTRIBUTIONS))
    return np.concatenate([each(band) for each, band in zip(_DISTRIBUTIONS, bands, strict=True)])


def _with_the_same_signs(normal: Array) -> Array:
    """The last resort, for a kernel that needs some inputs positive and others negative.

    These are the sizes, and each takes the sign of the value that it replaces.
    """
    return (1 + np.abs(normal)) / 16  # type: ignore[no-any-return]


def _count_not_finite(run: Run) -> int:
    return sum(output.count_not_finite() for output in run.outputs)


def _varied(given: Run, distribution: Distribution, seed: int) -> Run | None:
    # An integer that steers nothing may still be asserted on, or index a tile.
    for varies_integers in (True, False):
        with contextlib.suppress(Error):
            maker = _Maker(given, distribution, seed)
            maker.vary_steering()
            run = maker.with_data_varied(varies_integers)
            with given.limiting_variants():
                _ = run.outputs
            return run
    return None


class _Maker:
    def __init__(self, given: Run, distribution: Distribution, seed: int) -> None:
        self._given = self._run = given
        self._distribution = distribution
        self._random = np.random.default_rng(seed)
        self._steering = given.sandbox.steering(given.call)

    def vary_steering(self) -> None:
        written = {region.storage for region in self._run.footprint.of("store", "atomic")}
        for storage, dtype in self._loaded():
            is_lock_or_counter = storage in written and not elements.is_float(dtype)
            if storage in self._steering and not is_lock_or_counter:
                self._run = self._first_valid(storage, dtype) or self._run

    def with_data_varied(self, varies_integers: bool) -> Run:
        inputs = list(self._run.inputs)
        for storage, dtype in self._loaded():
            if storage not in self._steering and (varies_integers or elements.is_float(dtype)):
                proposals = self._proposals(inputs[storage], storage, dtype)
                inputs[storage] = next(proposals, (inputs[storage], False))[0]
        run = self._run.on(poisoned(inputs, self._run.footprint, _OTHER_POISON))
        run.footprint = self._run.footprint
        return run

    def _loaded(self) -> list[tuple[int, str]]:
        """What only atomics touch is left alone: the host sets such a sum's first value."""
        return list(dict.fromkeys((r.storage, r.dtype) for r in self._run.footprint.of("load")))

    def _first_valid(self, storage: int, dtype: str) -> Run | None:
        before, inputs = self._run.footprint, self._run.inputs
        for proposal, is_table in self._proposals(inputs[storage], storage, dtype):
            run = self._run.on([*inputs[:storage], proposal, *inputs[storage + 1 :]])
            with contextlib.suppress(Error), self._given.limiting_variants():
                after = run.footprint
                does_the_same_work = (
                    after.work_checksum == before.work_checksum
                    and after.overwritten_bytes <= before.overwritten_bytes
                )
                if (before.stray or not after.stray) and (does_the_same_work or not is_table):
                    return run
        return None

    def _proposals(self, contents: Array, storage: int, dtype: str) -> Iterator[tuple[Array, bool]]:
        """New contents for the storage, each with whether it is meant as a table of indices."""
        regions = [region for region in self._run.footprint.regions if region.storage == storage]
        loads = [region for region in regions if (region.access, region.dtype) == ("load", dtype)]
        old = elements.words(contents, dtype)
        # A config may read what the original does not, so a storage of floats changes as a whole.
        is_whole = elements.is_float(dtype) and all(region.dtype == dtype for region in regions)
        chosen = slice(None) if is_whole else element_mask(union(loads), dtype, contents)
        for words, is_table in self._new_words(old[chosen], dtype, storage in self._steering):
            changed = contents.copy()
            elements.words(changed, dtype)[chosen] = words
            yield changed, is_table

    def _new_words(self, old: Array, dtype: str, steers: bool) -> Iterator[tuple[Array, bool]]:
        if elements.is_float(dtype):
            yield self._random_floats(old, dtype), False
        elif len(old) < 2:
            return
        elif old.min() != old.max():
            # Sorted values that repeat are segment ids or the like, which are sorted by contract.
            if np.diff(old).min() != 0:
                yield self._random.permutation(old), True
        elif steers and elements.size_of(dtype) == 1:  # a mask
            yield self._random.integers(0, 2, len(old)), False
        elif old[0] in (0, 1):
            # Nothing says how large an index may be, so the range shrinks until one is valid.
            for limit in (len(old), _SMALL_INTEGERS, 2) if steers else (_SMALL_INTEGERS,):
                yield self._random.permutation(len(old)) % limit, True

    def _random_floats(self, old: Array, dtype: str) -> Array:
        """Infinities stay where they are, since they mask. It works on words, which is quicker."""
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
            sizes = before & ~sign
            is_any_finite = is_any_finite or bool(sizes.min() < infinity)
            if is_any_finite:
                np.copyto(after, before, where=sizes == infinity)
        return new
