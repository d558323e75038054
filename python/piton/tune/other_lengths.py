"""Checks whether configs that are right for one launch are also right for other lengths.

A mask in the source does not prove that. A second load may lack it, its padding may enter a
maximum, or the host may switch it off. None of that shows while the new size divides the length. So
the configs also run on the same tensors, with each length cut to one of the original's tiles.
"""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from piton.capture import Capture
from piton.frontends.triton.autotune.roles import Roles, read_roles
from piton.tune.grids import infer_grid
from piton.tune.space import Config, Point, Space

if TYPE_CHECKING:
    from piton.tune.bench import Bench

# This matches a flag by which the host tells the kernel that a size divides a length.
_DIVISIBILITY_FLAG = re.compile("even|divisible|aligned", re.IGNORECASE)


def suit_other_lengths(
    configs: Sequence[Config], capture: Capture, space: Space, bench: Bench, checks_grid: bool
) -> bool:
    """Whether the configs give the original's result on shortened lengths.

    With `checks_grid`, the grid's formula must also launch enough programs.
    """
    roles = read_roles(bench.function)
    sizes = [
        name for name in space.parameters if name in capture.args and roles.of[name].is_stepped
    ]
    if not sizes:
        return True
    constants = capture.args.keys() - space.derived.keys() - space.parameters.keys()
    if any(map(_DIVISIBILITY_FLAG.search, constants)):
        return False

    whole_tiles: dict[str, int] = {}
    for size in sizes:
        lengths, old = _lengths_of(size, roles, space), capture.args[size]
        longest = max(lengths.values(), default=0)
        # If one tile held everything both times, nothing has shown that tiles are independent.
        if any(new != old and longest <= min(new, old) for new in (c[size] for c in configs)):
            return False
        for length in lengths:
            whole_tiles[length] = math.lcm(whole_tiles.get(length, 1), old)
    shorter = {name: min(length, capture.args[name]) for name, length in whole_tiles.items()}

    # A grid function may hold the launch's lengths as plain numbers, so the source decides here.
    grid = infer_grid(
        dataclasses.replace(capture, grid_formulas=None), roles, sizes, space.parameters
    )
    short_space = dataclasses.replace(space, args=space.args | shorter, grid=grid)

    def point_of(config: Config) -> Point:
        point = short_space.point(config)
        return dataclasses.replace(point, args=shorter | point.args)

    original, points = point_of(space.original), list(map(point_of, configs))
    if checks_grid:  # One more program on each axis must find nothing to do.
        points.append(original)
        x, y, z = (n + 1 if axis < len(space.grid) else n for axis, n in enumerate(original.grid))
        original = dataclasses.replace(original, grid=(x, y, z))
    return bench.all_agree(original, points)


def _lengths_of(size: str, roles: Roles, space: Space) -> dict[str, int]:
    """Returns the fixed integer arguments that bound a size, with their values."""
    return {
        name: space.args[name]
        for name in roles.of[size].extents
        if type(space.args.get(name)) is int and name not in space.parameters | space.derived
    }
