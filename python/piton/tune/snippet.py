"""Generates the Python that users paste along with the configs, to give each its grid.

A `triton.Config` has no place for a grid, so the code has a grid function, and a `pre_hook` that
refuses a launch with any other grid. It is plain Triton, and works on a chip too.
"""

from __future__ import annotations

import ast
from typing import Any

from piton.capture import Capture, formulas
from piton.frontends.triton.autotune.roles import Roles, read_roles
from piton.tune.bench import Bench
from piton.tune.grids import GRID_PARAMETERS
from piton.tune.other_lengths import suit_other_lengths
from piton.tune.records import Scope, Trial, Tuning
from piton.tune.sizes import SWIZZLE_NAME
from piton.tune.space import Config, Space


def scope_of(configs: list[Config], capture: Capture, space: Space, bench: Bench) -> Scope:
    """Returns the configs' scope. Other lengths need both masks in the source and a check."""
    scope = _scope_in_source(capture, bench.function, space, trusts_masks=True)
    if not configs or (scope.is_pinned and not scope.takes_own_grid_function):
        return scope
    if suit_other_lengths(configs, capture, space, bench, scope.has_grid_formula):
        return scope
    return _scope_in_source(capture, bench.function, space, trusts_masks=False)


def _scope_in_source(capture: Capture, function: Any, space: Space, trusts_masks: bool) -> Scope:
    """Returns the scope that the source suggests.

    Other lengths are in scope only if each tile is masked and the source explains the grid.
    """
    roles = read_roles(function)
    varied = [name for name in space.parameters if name in capture.args]
    inferred = {k: v for k, v in space.derived.items() if k not in capture.derived}
    suits_any_size = trusts_masks and set(inferred.values()) <= set(GRID_PARAMETERS)
    suits_any_size &= all(
        (roles.of[name].is_masked and roles.of[name].is_stepped)
        or (SWIZZLE_NAME.search(name) and not roles.of[name].is_tile)
        for name in varied
    )
    takes_own = suits_any_size and not inferred and space.grid == capture.grid_formulas
    moves_programs = any(roles.of[name].splits for name in varied) or bool(inferred)
    if suits_any_size and not moves_programs and space.grid == list(map(str, capture.grid)):
        return Scope({}, {}, False, takes_own, keeps_grid=True)
    # Another launch may have an axis that this one leaves out.
    suits_any_size &= roles.grid_rank <= len(space.grid)
    if suits_any_size and all(_counts_tiles(n, f, roles) for n, f in enumerate(space.grid)):
        return Scope({}, {}, not inferred, takes_own)
    if suits_any_size and all(_is_strided(n, f, roles) for n, f in enumerate(space.grid)):
        return Scope({}, {}, False, takes_own)
    names = {extent for name in varied for extent in roles.of[name].extents}
    names = names.union(*map(formulas.names_in, [*space.grid, *inferred.values()]))
    # An autotuner's hooks see neither defaults nor what heuristics add.
    hidden_from_hooks = {
        param.name for param in function.params if param.has_default
    } | space.derived.keys()
    sizes = {
        name: value
        for name, value in capture.args.items()
        if name in names - hidden_from_hooks and name not in varied and type(value) is int
    }
    shapes = {
        name: shape for name, shape in capture.shapes.items() if name not in hidden_from_hooks
    }
    return Scope(sizes, shapes, False, takes_own)


def _counts_tiles(axis: int, formula: str, roles: Roles) -> bool:
    """Whether the axis has a program for each tile of one length, and for nothing else."""
    return axis not in roles.folded_axes and any(
        axis in role.splits and formula == f"cdiv({role.extents[0]}, {name})"
        for name, role in roles.of.items()
        if len(role.extents) == 1
    )


def _is_strided(axis: int, formula: str, roles: Roles) -> bool:
    return axis in roles.strided_axes and formula == GRID_PARAMETERS[axis]


def grid_of(tuning: Tuning, trial: Trial) -> tuple[int, ...]:
    return tuple((trial.grid or [])[: len(tuning.grid)])


def key_of(tuning: Tuning, trial: Trial) -> tuple[Any, ...]:
    """Returns the part of a config that a grid function can see."""
    return tuple(tuning.keywords(trial)[name] for name in _key_names(tuning))


def grids_by_key(tuning: Tuning) -> dict[tuple[Any, ...], tuple[int, ...]]:
    """Returns the grid for each key. If several configs have one key, the fastest decides."""
    grids: dict[tuple[Any, ...], tuple[int, ...]] = {}
    for trial in tuning.best:
        grids.setdefault(key_of(tuning, trial), grid_of(tuning, trial))
    return grids


def guard(tuning: Tuning) -> list[str]:
    """Returns the source lines of the grid function and of the hook."""
    name, hook = tuning.kernel, tuning.config_hook
    checks = [] if tuning.scope.keeps_grid else _grid_check(tuning)
    if hook is not None:
        # A hook that has no name gets an undefined one, so that the user cannot overlook it.
        called = hook if hook.isidentifier() else "own_pre_hook"
        checks.append(f"    {called}(args)  # the pre_hook of the config that was tuned")
    grid = [] if tuning.scope.keeps_grid else _grid_function(tuning)
    return [*grid, f"def {name}_check(args):", *checks]


def _grid_function(tuning: Tuning) -> list[str]:
    name, scope = tuning.kernel, tuning.scope
    lines = [f"def {name}_grid(meta):"]
    if scope.is_pinned:
        lines += [
            f"    sizes, shapes = {scope.sizes!r}, {scope.shapes!r}",
            "    seen = {k: meta[k] for k in sizes}, {k: list(meta[k].shape) for k in shapes}",
            "    if seen != (sizes, shapes):",
            f"        raise ValueError(f'{name}_configs were not checked for {{seen}}')",
        ]
    if scope.has_grid_formula:
        axes = ", ".join(map(_over_meta, tuning.grid))
        lines.append(f"    return ({axes}{',' if len(tuning.grid) == 1 else ''})")
    elif names := _key_names(tuning):
        key = ", ".join(f"meta[{each!r}]" for each in names)
        grids = {k[0] if len(k) == 1 else k: grid for k, grid in grids_by_key(tuning).items()}
        lines += [f"    grids = {grids!r}", f"    return grids[{key}]"]
    else:
        lines.append(f"    return {grids_by_key(tuning)[()]!r}")
    return lines


def _grid_check(tuning: Tuning) -> list[str]:
    name = tuning.kernel
    if tuning.scope.takes_own_grid_function:
        is_wrong = f"not callable(grid) and tuple(grid) != {name}_grid(args)"
    else:
        given = "tuple(grid(args) if callable(grid) else grid)"
        is_wrong = f"grid is not {name}_grid and {given} != {name}_grid(args)"
    return [
        "    grid = args['grid']",
        f"    if {is_wrong}:",
        f"        raise ValueError('this config needs its own grid: launch {name}[{name}_grid]')",
    ]


def _key_names(tuning: Tuning) -> list[str]:
    return [name for name in tuning.keywords(tuning.best[0]) if name in tuning.parameters]


def _over_meta(formula: str) -> str:
    """Rewrites a formula to read its variables from a grid function's `meta`."""

    class Lookups(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            text = f"triton.{node.id}" if node.id == "cdiv" else f"meta[{node.id!r}]"
            return ast.parse(text, mode="eval").body

    return ast.unparse(Lookups().visit(ast.parse(formula, mode="eval")))
