"""A footprint records the bytes of each storage that a launch loads, stores and updates."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable

import numpy as np

from piton.frontends.triton.equivalence import elements
from piton.frontends.triton.equivalence.elements import Array


@dataclasses.dataclass(frozen=True, eq=False)
class Region:
    """The accesses of one kind and element type that go through one argument."""

    storage: int  # its index in the sandbox
    name: str
    access: str  # load, store or atomic
    dtype: str
    moved_bytes: int  # repeats included
    file: str  # with `line`, the location of the access that moves the most bytes
    line: int
    bits: Array  # a bitmap with one bit for each byte of the storage

    @functools.cached_property
    def distinct_bytes(self) -> int:
        return count_bits(self.bits)


@dataclasses.dataclass(frozen=True)
class Footprint:
    """All the memory that one launch touches."""

    regions: list[Region]
    work_checksum: int  # equal for two launches whose programs move the same amounts
    out_of_bounds: str | None  # the description of the first out-of-bounds load

    def of(self, *accesses: str) -> list[Region]:
        return [region for region in self.regions if region.access in accesses]

    def outside(self, region: Region, *accesses: str, among: Array | None = None) -> Array:
        """Returns the bits of the region, or of `among`, that no access of these kinds touches."""
        bits = region.bits if among is None else among
        for other in self.of(*accesses):
            if other.storage == region.storage:
                bits = bits & ~other.bits
        return bits

    @property
    def overwritten_bytes(self) -> int:
        return sum(region.moved_bytes - region.distinct_bytes for region in self.of("store"))


def count_bits(bits: Array) -> int:
    return int(np.count_nonzero(np.unpackbits(bits[bits != 0])))


def element_mask(bits: Array, dtype: str, storage: Array) -> Array:
    """Returns, for each element of the storage, whether its first byte is set in `bits`."""
    size = elements.size_of(dtype)
    each_byte = np.unpackbits(bits, count=len(storage) // size * size, bitorder="little")
    return np.ascontiguousarray(each_byte[::size]).view(np.bool_)


def union(regions: Iterable[Region]) -> Array:
    return functools.reduce(np.bitwise_or, (region.bits for region in regions))
