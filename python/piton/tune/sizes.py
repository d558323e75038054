"""Chooses the block sizes and numbers of programs worth a trial, from their roles in the source."""

from __future__ import annotations

import math
import re
from typing import Any

from piton.capture import Capture
from piton.frontends.triton.autotune.roles import Role, Roles
from piton.target.chip import Chip
from piton.tune.grids import GRID_PARAMETERS

_SIZE_NAME = re.compile(r"block|tile|chunk|sub|step|_per_|^b[a-z]$", re.IGNORECASE)
SWIZZLE_NAME = re.compile(r"group_(size_)?[mn]$|swizzle", re.IGNORECASE)
_FRACTAL = 16
_LARGEST_DOT_EXTENT = 512
_MAX_DIVISOR = 1 << 16


def grid_candidates(capture: Capture, roles: Roles, cores: int) -> dict[str, list[Any]]:
    """Returns the numbers of programs to try on each axis that has a grid-stride loop."""
    axes = [axis for axis in sorted(roles.strided_axes) if axis < len(capture.grid)]
    counts = [n for n in range(1, cores + 1) if cores % n == 0]
    is_alone = math.prod(capture.grid) == math.prod(capture.grid[axis] for axis in axes[:1])
    counts = [cores * 4 // 5, cores, 2 * cores] if is_alone else counts
    return {GRID_PARAMETERS[axis]: counts for axis in axes}


def size_candidates(
    capture: Capture, function: Any, roles: Roles, chip: Chip, cores: int, derived: dict[str, str]
) -> dict[str, list[Any]]:
    """Returns the values to try for each argument that looks like a block size."""
    numbers = {name: arg for name, arg in capture.args.items() if type(arg) is int and arg > 0}
    constants = {param.name for param in function.params if param.is_constexpr}
    strides = set().union(*roles.strided_axes.values())
    candidates: dict[str, list[Any]] = {}
    for name in (name for name in numbers if name not in derived):
        role = roles.of[name]
        if SWIZZLE_NAME.search(name) and name in constants and not role.is_tile:
            candidates[name] = [1, 2, 4, 8, 16]
        elif name in strides and not role.is_tile:
            continue
        elif _is_size(name, role) if name in constants else _SIZE_NAME.search(name):
            # A tile within a program's share may grow as far as that share may.
            outer = [
                e for each in role.extents if each in candidates for e in roles.of[each].extents
            ]
            extents = [numbers[extent] for extent in role.extents + outer if extent in numbers]
            if role.is_stepped:
                candidates[name] = _step_sizes(
                    name, numbers[name], extents, capture, roles, chip, cores
                )
            elif role.is_masked and role.is_tile and extents and max(extents) <= numbers[name]:
                candidates[name] = _covering_sizes(max(extents))
    return candidates


def _is_size(name: str, role: Role) -> bool:
    """Whether a constant is a block size, and not a fixed extent such as a head's width."""
    is_bounded = role.is_masked or (role.is_step and bool(role.extents))
    return is_bounded or bool(_SIZE_NAME.search(name))


def _covering_sizes(extent: int) -> list[int]:
    """Returns sizes for one tile that spans a whole axis."""
    return [extent, -(-extent // 64) * 64, 1 << (extent - 1).bit_length()]


def _step_sizes(
    name: str, size: int, extents: list[int], capture: Capture, roles: Roles, chip: Chip, cores: int
) -> list[int]:
    """Returns powers of two, the sizes half way between them, and equal shares for the cores."""
    role = roles.of[name]
    programs = [capture.grid[axis] for axis in role.splits if axis < len(capture.grid)]
    extent = max(extents) if extents else size * max(programs, default=16)
    others = any(other.is_tile for key, other in roles.of.items() if key != name)
    if roles.has_dot and role.is_tile:
        unit, smallest, largest = (
            _FRACTAL,
            min(max(extent // 64, _FRACTAL), 64),
            _LARGEST_DOT_EXTENT,
        )
    elif role.is_tile:
        unit = 1 if others and not role.is_last_axis else 8
        smallest = max(extent >> 14, 1) if unit == 1 else max(extent >> 14, 64)
        largest = int(chip.number("memories.UB.bytes")) // 4
    else:
        unit, smallest, largest = 1, max(extent >> 10, 1), extent
    largest = min(largest, max(1 << (extent - 1).bit_length(), unit))
    series = [base << n for n in range(largest.bit_length()) for base in (1, 3)]
    rounds = (1, 2, 3, 4) if role.splits and not roles.has_dot else ()
    shares = [-(-extent // (cores * n * unit)) * unit for n in rounds]
    is_long_share = bool(role.splits) and not role.is_tile
    if is_long_share:
        series = [n for n in series if n & (n - 1) == 0]
        shares += [-(-share // step) * step for share in shares[:1] for step in (8, 64, 1024)]
    if roles.has_dot and role.splits:
        # These give as many tiles as each power of two does, but all of equal size.
        counts = [-(-extent // size) for size in series if size >= 4 * unit and size % 3]
        shares += [-(-extent // (count * unit)) * unit for count in counts]
    sizes = [n for n in series + shares if min(smallest, largest) <= n <= largest and n % unit == 0]
    if role.is_masked:
        return sizes
    # An unmasked size must divide the length, so each is replaced by the nearest divisor.
    divisors = [n for n in range(unit, min(largest, _MAX_DIVISOR) + 1, unit) if extent % n == 0]
    divisors += [n for n in sizes if extent % n == 0]
    return [min(divisors or [size], key=lambda d: abs(math.log(d / n))) for n in sizes]
