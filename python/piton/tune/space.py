"""What a search may vary, and how the grid and other arguments follow."""

from __future__ import annotations

import dataclasses
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from piton.capture import Capture, formulas
from piton.chips import Chip
from piton.errors import InvalidInputError
from piton.triton.autotune.roles import Role, Roles, read_roles
from piton.triton.options import LaunchOptions
from piton.tune.grids import GRID_KNOBS, infer_counts, infer_grid

Config = dict[str, Any]

_SIZE_NAME = re.compile(r"block|tile|chunk|sub|step|_per_|^b[a-z]$", re.IGNORECASE)
_SWIZZLE_NAME = re.compile(r"group_(size_)?[mn]$|swizzle", re.IGNORECASE)
_VECTOR_OPTIONS: dict[str, list[Any]] = {"multibuffer": [True, False]}
_CUBE_OPTIONS = _VECTOR_OPTIONS | {
    "limit_auto_multi_buffer_of_local_buffer": ["no-l0c", "no-limit"],
}
_MIX_OPTIONS: dict[str, list[Any]] = _CUBE_OPTIONS | {
    "limit_auto_multi_buffer_only_for_local_buffer": [True, False],
    "set_workspace_multibuffer": [2, 4],
    "tile_mix_vector_loop": [1, 2, 4],
    "tile_mix_cube_loop": [1, 2],
}
_OPTIONS: dict[str, dict[str, list[Any]]] = {
    "vector": _VECTOR_OPTIONS,
    "cube": _CUBE_OPTIONS,
    "mix": _MIX_OPTIONS,
}
OTHER_KNOBS = {*vars(LaunchOptions({})), *GRID_KNOBS}
_FRACTAL = 16
_LARGEST_DOT_EXTENT = 512
_MOST_DIVISORS = 1 << 16


@dataclasses.dataclass(frozen=True)
class Wishes:
    """What the user says about the space. Where `values` names anything, nothing else varies."""

    values: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    grid: str | None = None
    derived: Mapping[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Point:
    """All that a launch needs beyond the capture."""

    args: dict[str, Any]
    options: dict[str, Any]
    grid: tuple[int, int, int]


@dataclasses.dataclass
class Space:
    knobs: dict[str, list[Any]]  # sizes ascend
    original: Config
    grid: list[str]
    derived: dict[str, str]
    args: dict[str, Any]  # the capture's
    seeds: list[Config] = dataclasses.field(default_factory=list)
    is_given: bool = False

    @property
    def size(self) -> int:
        """An upper bound: some of these differ only in options that do nothing."""
        return math.prod(map(len, self.knobs.values()))

    def configs(self) -> Iterator[Config]:
        """Each that is distinct. Options vary fastest, since they share most of a compile."""
        for values in itertools.product(*self.knobs.values()):
            config = dict(zip(self.knobs, values, strict=True))
            if self.simplified(config) == config:
                yield config

    def simplified(self, config: Config) -> Config:
        """Gives each option that has no effect its first value."""
        idle = () if self.is_given else idle_options(config)
        return config | {name: self.knobs[name][0] for name in idle}

    def point(self, config: Config) -> Point:
        values = self.args | config
        for name, formula in self.derived.items():
            values[name] = formulas.evaluate(formula, values)
        x, y, z, *_ = *(int(formulas.evaluate(axis, values)) for axis in self.grid), 1, 1
        changed = [*config, *self.derived]
        return Point(
            {name: values[name] for name in changed if name in self.args},
            {k: v for k, v in config.items() if k not in self.args and k not in GRID_KNOBS},
            (x, y, z),
        )


def idle_options(config: Config) -> list[str]:
    """Those that the config's other options leave without effect."""
    idle = [name for name in _MIX_OPTIONS if name in config and name != "multibuffer"]
    if not config.get("multibuffer", True):
        return idle
    is_local = config.get("limit_auto_multi_buffer_only_for_local_buffer", False)
    return [name for name in idle if is_local and not name.startswith("limit_")]


def find_space(capture: Capture, function: Any, kind: str, chip: Chip, wishes: Wishes) -> Space:
    roles = read_roles(function)
    options = vars(LaunchOptions(capture.options))
    grid = dict(zip(GRID_KNOBS, [*capture.grid, 1, 1], strict=False))
    known = options | grid | capture.args
    derived = capture.derived | {k: v for k, v in wishes.derived.items() if k in capture.args}
    cores = chip.vector_cores if kind == "vector" else chip.cube_cores

    if wishes.values:
        knobs = {name: list(values) for name, values in wishes.values.items() if name in known}
        derived = {name: formula for name, formula in derived.items() if name not in knobs}
    else:
        knobs = _size_knobs(capture, function, roles, chip, cores, derived)
        if wishes.grid is None:
            knobs |= _grid_knobs(capture, roles, cores)
        knobs |= _OPTIONS[kind] if roles.has_loop or capture.loops_over_grid else {}
        for config in capture.configs:
            for name in (
                config.keys() & (capture.args.keys() | _MIX_OPTIONS.keys()) - derived.keys()
            ):
                knobs[name] = [*knobs.get(name, [known[name]]), config[name]]
    for name in knobs:
        if isinstance(known[name], dict):
            raise InvalidInputError(f"{name} cannot be tuned: it is not a number, a bool or text")
        if not wishes.values:
            knobs[name] = [*knobs[name], known[name]]
    knobs = {
        name: _in_order(knobs[name])
        for name in sorted(knobs, key=lambda name: (name not in capture.args, name not in grid))
    }

    sizes = [
        name for name in knobs if type(capture.args.get(name)) is int and capture.args[name] > 0
    ]
    axes = formulas.split(wishes.grid) if wishes.grid else infer_grid(capture, roles, sizes, knobs)
    if len(axes) > len(GRID_KNOBS):
        raise InvalidInputError(f"a grid has at most three axes, not {wishes.grid!r}")
    counts = infer_counts(capture, roles, sizes, knobs)
    original = {name: known[name] for name in knobs}
    space = Space(knobs, original, axes, counts | derived, capture.args, [], bool(wishes.values))
    if not wishes.values:
        listed = ({k: v for k, v in config.items() if k in knobs} for config in capture.configs)
        space.seeds = [space.simplified(original | config) for config in listed]
    space.point(original)
    return space


def _in_order(values: list[Any]) -> list[Any]:
    distinct = list({repr(value): value for value in values}.values())
    return sorted(distinct) if all(type(value) is int for value in distinct) else distinct


def _grid_knobs(capture: Capture, roles: Roles, cores: int) -> dict[str, list[Any]]:
    axes = [axis for axis in sorted(roles.strided_axes) if axis < len(capture.grid)]
    counts = [n for n in range(1, cores + 1) if cores % n == 0]
    is_alone = math.prod(capture.grid) == math.prod(capture.grid[axis] for axis in axes[:1])
    counts = [cores * 4 // 5, cores, 2 * cores] if is_alone else counts
    return {GRID_KNOBS[axis]: counts for axis in axes}


def _size_knobs(
    capture: Capture, function: Any, roles: Roles, chip: Chip, cores: int, derived: dict[str, str]
) -> dict[str, list[Any]]:
    numbers = {name: arg for name, arg in capture.args.items() if type(arg) is int and arg > 0}
    constants = {param.name for param in function.params if param.is_constexpr}
    strides = set().union(*roles.strided_axes.values())
    knobs: dict[str, list[Any]] = {}
    for name in (name for name in numbers if name not in derived):
        role = roles.of[name]
        cuts_up = bool(role.splits) or role.is_step
        if _SWIZZLE_NAME.search(name) and name in constants and not role.is_tile:
            knobs[name] = [1, 2, 4, 8, 16]
        elif name in strides and not role.is_tile:
            continue
        elif _SIZE_NAME.search(name) if name not in constants else _is_size(name, role):
            # A tile within a program's share may grow as far as that share may.
            outer = [e for each in role.extents if each in knobs for e in roles.of[each].extents]
            extents = [numbers[extent] for extent in role.extents + outer if extent in numbers]
            if cuts_up:
                knobs[name] = _cuts(name, numbers[name], extents, capture, roles, chip, cores)
            elif role.is_masked and role.is_tile and extents and max(extents) <= numbers[name]:
                knobs[name] = _covers(max(extents))
    return knobs


def _is_size(name: str, role: Role) -> bool:
    """A head's width or a row's length also sets tiles and offsets, but nothing is cut up by it."""
    is_bounded = role.is_masked or (role.is_step and bool(role.extents))
    return is_bounded or bool(_SIZE_NAME.search(name))


def _covers(extent: int) -> list[int]:
    """Sizes for one tile that spans a whole axis."""
    return [extent, -(-extent // 64) * 64, 1 << (extent - 1).bit_length()]


def _cuts(
    name: str, size: int, extents: list[int], capture: Capture, roles: Roles, chip: Chip, cores: int
) -> list[int]:
    """Powers of two, the sizes half way between them, and equal shares for the cores."""
    role = roles.of[name]
    programs = [capture.grid[axis] for axis in role.splits if axis < len(capture.grid)]
    extent = max(extents) if extents else size * max(programs, default=16)
    others = any(other.is_tile for key, other in roles.of.items() if key != name)
    if roles.has_dot and role.is_tile:
        unit, least, most = _FRACTAL, min(max(extent // 64, _FRACTAL), 64), _LARGEST_DOT_EXTENT
    elif role.is_tile:
        unit = 1 if others and not role.is_last_axis else 8
        least = max(extent >> 14, 1) if unit == 1 else max(extent >> 14, 64)
        most = int(chip.number("memories.UB.bytes")) // 4
    else:
        unit, least, most = 1, max(extent >> 10, 1), extent
    most = min(most, max(1 << (extent - 1).bit_length(), unit))
    ladder = [base << n for n in range(most.bit_length()) for base in (1, 3)]
    rounds = (1, 2, 3, 4) if role.splits and not roles.has_dot else ()
    shares = [-(-extent // (cores * n * unit)) * unit for n in rounds]
    is_long_share = bool(role.splits) and not role.is_tile
    if is_long_share:
        ladder = [n for n in ladder if n & (n - 1) == 0]
        shares += [-(-share // step) * step for share in shares[:1] for step in (8, 64, 1024)]
    if roles.has_dot and role.splits:
        # As many tiles as each power of two gives, but of equal size.
        counts = [-(-extent // size) for size in ladder if size >= 4 * unit and size % 3]
        shares += [-(-extent // (count * unit)) * unit for count in counts]
    sizes = [n for n in ladder + shares if min(least, most) <= n <= most and n % unit == 0]
    if role.is_masked:
        return sizes
    # An unmasked size must divide the length, so each gives way to the nearest that does.
    divisors = [n for n in range(unit, min(most, _MOST_DIVISORS) + 1, unit) if extent % n == 0]
    divisors += [n for n in sizes if extent % n == 0]
    return [min(divisors or [size], key=lambda d: abs(math.log(d / n))) for n in sizes]
