"""What a search may vary, and how the grid and other arguments follow."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from piton.capture import Capture, formulas
from piton.chips import Chip
from piton.errors import InvalidInputError
from piton.frontends.triton.autotune.roles import read_roles
from piton.frontends.triton.options import LaunchOptions
from piton.tune.grids import GRID_KNOBS, infer_counts, infer_grid
from piton.tune.sizes import grid_knobs, size_knobs

Config = dict[str, Any]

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
OTHER_KNOBS = vars(LaunchOptions({})) | dict.fromkeys(GRID_KNOBS, 1)  # with their defaults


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
        knobs = size_knobs(capture, function, roles, chip, cores, derived)
        if wishes.grid is None:
            knobs |= grid_knobs(capture, roles, cores)
        knobs |= _OPTIONS[kind] if roles.has_loop or capture.loops_over_grid else {}
        tunable = (capture.args.keys() | _MIX_OPTIONS.keys()) - derived.keys()
        for config in capture.configs:
            for name in filter(tunable.__contains__, config):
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
    derived = _inputs_first(counts | derived)
    space = Space(knobs, original, axes, derived, capture.args, [], bool(wishes.values))
    if not wishes.values:
        listed = ({k: v for k, v in config.items() if k in knobs} for config in capture.configs)
        space.seeds = [space.simplified(original | config) for config in listed]
    space.point(original)
    return space


def _in_order(values: list[Any]) -> list[Any]:
    distinct = list({repr(value): value for value in values}.values())
    return sorted(distinct) if all(type(value) is int for value in distinct) else distinct


def _inputs_first(derived: dict[str, str]) -> dict[str, str]:
    """A formula may use the value of another. Its own name stands for the launch's value."""
    ordered: dict[str, str] = {}
    while left := {name: formula for name, formula in derived.items() if name not in ordered}:
        ready = [name for name in left if not formulas.names_in(left[name]) & left.keys() - {name}]
        if not ready:
            raise InvalidInputError(f"the formulas of {', '.join(left)} depend on each other")
        ordered[ready[0]] = left[ready[0]]
    return ordered
