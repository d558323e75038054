"""Infers the formula behind a number of programs or tiles that a launch gives as a plain number.

A wrong guess only loses a config, because one that leaves work undone fails the equivalence check.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from piton.frontends.triton.autotune.roles import Roles

_COUNT_NAME = re.compile(r"(^|_)(n|num|total)_?\w*(block|tile|task|chunk)|(blocks|tiles)$", re.I)


@dataclasses.dataclass(frozen=True)
class TileCount:
    """A product of `cdiv(length, size)` terms and a constant factor.

    Each length is an argument's name or a number, and each size is an argument's name.
    """

    terms: tuple[tuple[str | int, str], ...]  # each a length and a size
    factor: int = 1

    def __str__(self) -> str:
        parts = [f"cdiv({length}, {size})" for length, size in self.terms]
        return " * ".join([*parts, str(self.factor)] if self.factor > 1 else parts)

    def value(self, args: Mapping[str, Any]) -> int:
        lengths = [args[length] if isinstance(length, str) else length for length, _ in self.terms]
        counts = (-(-n // args[size]) for n, (_, size) in zip(lengths, self.terms, strict=True))
        return self.factor * int(math.prod(counts))


class Counts:
    """Finds `TileCount` formulas for one launch.

    `sizes` names the arguments that will be varied, and `shapes` holds the shapes of the tensors.
    """

    def __init__(
        self,
        roles: Roles,
        args: Mapping[str, Any],
        shapes: Iterable[Sequence[int]],
        sizes: Sequence[str],
    ) -> None:
        self._roles, self._args, self._sizes = roles, args, sizes
        self._numbers = {name: arg for name, arg in args.items() if type(arg) is int and arg > 0}
        self._lengths: list[str | int] = [name for name in self._numbers if name not in sizes]
        extents = (n for shape in shapes for n in (math.prod(shape), *shape) if n > 0)
        self._lengths += dict.fromkeys(extents)

    def of_axis(self, axis: int, programs: int) -> TileCount | None:
        """Returns the formula for an axis of the grid, or None if that axis need not change."""
        roles = self._roles
        splits = [name for name in self._sizes if axis in roles.of[name].splits]
        if axis in roles.strided_axes or not splits:
            return None
        # If no length explains the count, the programs must cover as many elements as before.
        name = next((name for name in splits if roles.of[name].is_tile), splits[0])
        return self._explain(programs, splits) or TileCount(((programs * self._args[name], name),))

    def of_arguments(self, fixed: Collection[str]) -> dict[str, TileCount]:
        """Returns formulas for the arguments whose names suggest a tile count, except `fixed`."""
        stepped = [name for name in self._sizes if self._roles.of[name].is_stepped]
        counts = {}
        for name, value in self._numbers.items():
            if name not in fixed and _COUNT_NAME.search(name):
                count = self._explain(value, stepped)
                if count and all(length != name for length, _ in count.terms):
                    counts[name] = count
        return counts

    def _explain(self, total: int, sizes: list[str]) -> TileCount | None:
        """Returns the simplest formula over up to three of `sizes` whose value is `total`."""
        found = []
        for count in range(1, min(len(sizes), 3) + 1):
            for chosen in itertools.combinations(sizes, count):
                tiles = sum(self._roles.of[name].is_tile for name in chosen)
                in_source = [self._lengths_in_source(name) for name in chosen]
                for lengths in itertools.product(*(each or self._lengths for each in in_source)):
                    terms = tuple(zip(lengths, chosen, strict=True))
                    rest, remainder = divmod(total, TileCount(terms).value(self._args))
                    if remainder == 0 and (rest == 1 or all(in_source)):
                        rank = (rest != 1, -tiles, count - tiles, -sum(map(bool, in_source)))
                        found.append((rank, TileCount(terms, rest)))
        return min(found, key=lambda each: each[0])[1] if found else None

    def _lengths_in_source(self, size: str) -> list[str | int]:
        return [name for name in self._roles.of[size].extents if name in self._lengths]
