"""Defines the search space: what may vary, and how the grid and other arguments depend on it."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from piton import runtime
from piton.capture import Capture, formulas
from piton.errors import InvalidInputError
from piton.frontends.triton.autotune.roles import read_roles
from piton.frontends.triton.options import LaunchOptions
from piton.target import Target
from piton.tune.grids import GRID_PARAMETERS, infer_counts, infer_grid
from piton.tune.sizes import grid_candidates, size_candidates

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


def launch_parameters() -> dict[str, Any]:
    """Returns the parameters that can be tuned besides kernel arguments, with their defaults."""
    options = LaunchOptions({}, runtime.current().target.toolchain)
    return options.values() | dict.fromkeys(GRID_PARAMETERS, 1)


@dataclasses.dataclass(frozen=True)
class SearchSpec:
    """The user's description of the space. If `values` names any parameter, no other varies."""

    values: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    grid: str | None = None
    derived: Mapping[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Point:
    """The arguments, options and grid with which one config is launched."""

    args: dict[str, Any]
    options: dict[str, Any]
    grid: tuple[int, int, int]


@dataclasses.dataclass
class Space:
    """The values that each parameter may take, and the formulas that depend on them."""

    parameters: dict[str, list[Any]]  # sizes are in ascending order
    original: Config
    grid: list[str]
    derived: dict[str, str]
    args: dict[str, Any]  # the captured launch's arguments
    front_end: str  # the series of Triton-Ascend, which decides what the options mean
    seeds: list[Config] = dataclasses.field(default_factory=list)
    is_user_defined: bool = False

    @property
    def size(self) -> int:
        """An upper bound on the number of configs: some differ only in ineffective options."""
        return math.prod(map(len, self.parameters.values()))

    def configs(self) -> Iterator[Config]:
        """Yields each distinct config. Options vary fastest, since they share most of a compile."""
        for values in itertools.product(*self.parameters.values()):
            config = dict(zip(self.parameters, values, strict=True))
            if self.simplified(config) == config:
                yield config

    def simplified(self, config: Config) -> Config:
        """Gives each option that has no effect its first value."""
        ineffective = () if self.is_user_defined else ineffective_options(config, self.front_end)
        return config | {name: self.parameters[name][0] for name in ineffective}

    def point(self, config: Config) -> Point:
        """Evaluates the formulas for a config."""
        values = self.args | config
        for name, formula in self.derived.items():
            values[name] = formulas.evaluate(formula, values)
        extents = [int(formulas.evaluate(axis, values)) for axis in self.grid]
        x, y, z = [*extents, 1, 1][:3]
        changed = [*config, *self.derived]
        return Point(
            {name: values[name] for name in changed if name in self.args},
            {k: v for k, v in config.items() if k not in self.args and k not in GRID_PARAMETERS},
            (x, y, z),
        )


def ineffective_options(config: Config, front_end: str) -> list[str]:
    """Returns the options that have no effect, given the config's other options."""
    if front_end == "3.6":  # That series pipelines Cube and Vector whatever `multibuffer` is.
        scope = "limit_auto_multi_buffer_of_local_buffer"
        return [scope] if scope in config and not config.get("multibuffer", True) else []
    ineffective = [name for name in _MIX_OPTIONS if name in config and name != "multibuffer"]
    if not config.get("multibuffer", True):
        return ineffective
    is_local = config.get("limit_auto_multi_buffer_only_for_local_buffer", False)
    return [name for name in ineffective if is_local and not name.startswith("limit_")]


def find_space(
    capture: Capture, function: Any, kernel: Any, target: Target, spec: SearchSpec
) -> Space:
    """Builds the space from the user's spec, and infers what that leaves open from the source."""
    roles, kind = read_roles(function), kernel.binary.kind
    options = LaunchOptions(capture.decoded_options(), target.toolchain).values()
    grid = dict(zip(GRID_PARAMETERS, [*capture.grid, 1, 1], strict=False))
    known = options | grid | capture.args
    derived = capture.derived | {k: v for k, v in spec.derived.items() if k in capture.args}
    cores = target.chip.cores_for(kind)

    if spec.values:
        parameters = {name: list(values) for name, values in spec.values.items() if name in known}
        derived = {name: formula for name, formula in derived.items() if name not in parameters}
    else:
        parameters = size_candidates(capture, function, roles, target.chip, cores, derived)
        if spec.grid is None:
            parameters |= grid_candidates(capture, roles, cores)
        if roles.has_loop or kernel.folds_grid:
            parameters |= _OPTIONS[kind]
            if target.toolchain.front_end == "3.6":
                # That release ignores this option, and with one stage it ignores `multibuffer`.
                parameters.pop("limit_auto_multi_buffer_only_for_local_buffer", None)
                if options["num_stages"] == 1:
                    parameters["num_stages"] = [1, 2]
        tunable = (capture.args.keys() | _MIX_OPTIONS.keys()) - derived.keys()
        for config in capture.configs:
            for name in filter(tunable.__contains__, config):
                parameters[name] = [*parameters.get(name, [known[name]]), config[name]]
    for name in parameters:
        if isinstance(known[name], dict):
            raise InvalidInputError(f"{name} cannot be tuned: it is not a number, a bool or text")
        if not spec.values:
            parameters[name] = [*parameters[name], known[name]]
    parameters = {
        name: _in_order(parameters[name])
        for name in sorted(
            parameters, key=lambda name: (name not in capture.args, name not in grid)
        )
    }

    sizes = [
        name
        for name in parameters
        if type(capture.args.get(name)) is int and capture.args[name] > 0
    ]
    axes = formulas.split(spec.grid) if spec.grid else infer_grid(capture, roles, sizes, parameters)
    if len(axes) > len(GRID_PARAMETERS):
        raise InvalidInputError(f"a grid has at most three axes, not {spec.grid!r}")
    counts = infer_counts(capture, roles, sizes, parameters)
    original = {name: known[name] for name in parameters}
    derived = _in_dependency_order(counts | derived)
    front_end = target.toolchain.front_end
    space = Space(
        parameters, original, axes, derived, capture.args, front_end, [], bool(spec.values)
    )
    if not spec.values:
        listed = (
            {k: v for k, v in config.items() if k in parameters} for config in capture.configs
        )
        space.seeds = [space.simplified(original | config) for config in listed]
    space.point(original)  # This raises early if a formula is invalid.
    return space


def _in_order(values: list[Any]) -> list[Any]:
    distinct = list({repr(value): value for value in values}.values())
    return sorted(distinct) if all(type(value) is int for value in distinct) else distinct


def _in_dependency_order(derived: dict[str, str]) -> dict[str, str]:
    """Sorts formulas after those whose values they use. A formula's own name is its old value."""
    ordered: dict[str, str] = {}
    while left := {name: formula for name, formula in derived.items() if name not in ordered}:
        ready = [name for name in left if not formulas.names_in(left[name]) & left.keys() - {name}]
        if not ready:
            raise InvalidInputError(f"the formulas of {', '.join(left)} depend on each other")
        ordered[ready[0]] = left[ready[0]]
    return ordered
