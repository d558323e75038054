"""Checks that a config reads and writes all the data that the original does."""

from __future__ import annotations

import hashlib

import numpy as np

from piton.errors import Error
from piton.frontends.triton.equivalence import elements
from piton.frontends.triton.equivalence.elements import Array
from piton.frontends.triton.equivalence.footprints import Footprint, Region, element_mask
from piton.frontends.triton.equivalence.runs import Run

_LARGE = 100.0  # large compared with the generated inputs, which are near 1


class Coverage:
    """Compares the footprint of configs with that of the original run.

    `can_probe` says that `original` runs on generated inputs. The user's may be all zeros, which
    would hide which outputs depend on which inputs.
    """

    def __init__(self, original: Run, can_probe: bool) -> None:
        self._original, self._can_probe = original, can_probe
        self._address_inputs = original.sandbox.address_inputs(original.call)
        self._influences: dict[tuple[Region, bytes], bool] = {}

    def uncovered(self, config: Footprint) -> tuple[Region, Array] | None:
        """Returns a region of the original with the bytes of it that the config misses, or None."""
        own = self._original.footprint
        # Bytes that are both read and written are covered by the comparison of values.
        for region in own.of("store"):
            missed = config.outside(region, "store", "atomic", among=own.outside(region, "load"))
            if missed.any():
                return region, missed
        for region in own.of("load"):
            only_read = own.outside(region, "store", "atomic")
            missed = config.outside(region, "load", "atomic", among=only_read)
            if missed.any() and not self._is_padding(region, missed):
                return region, missed
        return None

    def _is_padding(self, region: Region, bits: Array) -> bool:
        """Whether the original loads these bytes only to discard them, as past a sequence's end.

        That is so if extreme values in these bytes leave the outputs unchanged, while the same
        values in the whole region change them.
        """
        is_index = region.storage in self._address_inputs and elements.size_of(region.dtype) > 1
        if not self._can_probe or not (is_index or elements.is_float(region.dtype)):
            return False
        return not self._has_influence(region, bits) and self._has_influence(region, region.bits)

    def _has_influence(self, region: Region, bits: Array) -> bool:
        key = region, hashlib.sha256(bits.data).digest()
        if key not in self._influences:
            self._influences[key] = any(
                self._changes_outputs(region, bits, word) for word in self._extremes(region)
            )
        return self._influences[key]

    def _extremes(self, region: Region) -> Array:
        """Returns two values to probe with. For indices they stay within the range in use."""
        if elements.is_float(region.dtype):
            return elements.encode(np.array([_LARGE, -_LARGE]), region.dtype)
        contents = self._original.inputs[region.storage]
        loaded = elements.words(contents, region.dtype)
        loaded = loaded[element_mask(region.bits, region.dtype, contents)]
        return np.array([loaded.min(), loaded.max()])

    def _changes_outputs(self, region: Region, bits: Array, word: int) -> bool:
        original = self._original
        inputs = list(original.inputs)
        changed = inputs[region.storage] = inputs[region.storage].copy()
        elements.words(changed, region.dtype)[element_mask(bits, region.dtype, changed)] = word
        try:
            with original.time_limit_for_variants():
                final = original.on(inputs).final
        except Error:
            return True
        return any(output.deviation(final).count for output in original.outputs)
