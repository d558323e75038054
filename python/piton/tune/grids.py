"""Works out how a grid, given as plain numbers, was computed from the block sizes.

A wrong guess costs a config and no more: one that leaves work undone fails the check of outputs.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Collection

from piton.capture import Capture, formulas
from piton.triton.autotune.roles import Roles

# Where programs share out the work, their number is a parameter of its own.
GRID_KNOBS = ("grid0", "grid1", "grid2")
_COUNT_NAME = re.compile(r"(^|_)(n|num|total)_?\w*(block|tile|task|chunk)|(blocks|tiles)$", re.I)


def infer_grid(
    capture: Capture, roles: Roles, sizes: list[str], knobs: Collection[str]
) -> list[str]:
    """A formula for each axis. `sizes` are the integer arguments that will vary."""
    axes = []
    for axis, programs in enumerate([*capture.grid, 1, 1][:3]):
        splits = [name for name in sizes if axis in roles.of[name].splits]
        if GRID_KNOBS[axis] in knobs:
            axes.append(GRID_KNOBS[axis])
        elif capture.grid_formulas and axis < len(capture.grid_formulas):
            axes.append(capture.grid_formulas[axis])
        elif axis in roles.strided_axes or not splits:
            axes.append(str(programs))
        else:
            # Where no length is known, the programs go on covering as much as they did.
            name = next((name for name in splits if roles.of[name].is_tile), splits[0])
            covered = f"cdiv({programs * capture.args[name]}, {name})"
            axes.append(_count_of_tiles(programs, splits, capture, roles) or covered)
    while len(axes) > len(capture.grid) and axes[-1] == "1":
        axes.pop()
    return axes


def infer_counts(
    capture: Capture, roles: Roles, sizes: list[str], knobs: Collection[str]
) -> dict[str, str]:
    """Formulas for the arguments that hold a number of programs or of tiles."""
    counts: dict[str, str] = {}
    for axis, steps in roles.strided_axes.items():
        if axis < len(capture.grid) and GRID_KNOBS[axis] in knobs:
            same = [name for name in sorted(steps) if capture.args[name] == capture.grid[axis]]
            counts |= dict.fromkeys([name for name in same if name not in knobs], GRID_KNOBS[axis])
    cuts = [name for name in sizes if roles.of[name].splits or roles.of[name].is_step]
    for name, value in capture.args.items():
        is_open = name not in knobs and name not in counts
        if is_open and type(value) is int and value > 0 and _COUNT_NAME.search(name):
            formula = _count_of_tiles(value, cuts, capture, roles)
            if formula and name not in formulas.names_in(formula):
                counts[name] = formula
    return counts


def _count_of_tiles(total: int, sizes: list[str], capture: Capture, roles: Roles) -> str | None:
    """Explains `total` as a product of tile counts, times a number if need be."""
    numbers = {name: arg for name, arg in capture.args.items() if type(arg) is int and arg > 0}
    shapes = [
        arg["shape"] for arg in capture.args.values() if isinstance(arg, dict) and "shape" in arg
    ]
    lengths = {str(n): n for shape in shapes for n in (math.prod(shape), *shape) if n > 0}
    numbers = {name: value for name, value in numbers.items() if name not in sizes} | lengths

    def choices(size: str) -> list[tuple[str, int, bool]]:
        in_source = [name for name in roles.of[size].extents if name in numbers]
        return [
            (f"cdiv({name}, {size})", -(-numbers[name] // capture.args[size]), bool(in_source))
            for name in in_source or numbers
        ]

    found = []
    for count in range(1, min(len(sizes), 3) + 1):
        for chosen in itertools.combinations(sizes, count):
            tiles = sum(roles.of[name].is_tile for name in chosen)
            for parts in itertools.product(*map(choices, chosen)):
                terms, counts, in_source = zip(*parts, strict=True)
                rest, remainder = divmod(total, math.prod(counts))
                if remainder == 0 and (rest == 1 or all(in_source)):
                    text = " * ".join([*terms, *([str(rest)] if rest > 1 else [])])
                    found.append(((rest != 1, -tiles, count - tiles, -sum(in_source)), text))
    return min(found, key=lambda each: each[0])[1] if found else None
