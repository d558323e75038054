"""Infers formulas for a launch's grid, and for the arguments that count programs or tiles."""

from __future__ import annotations

from collections.abc import Collection

from piton.capture import Capture
from piton.frontends.triton.autotune.counts import Counts
from piton.frontends.triton.autotune.roles import Roles

# With a grid-stride loop, the number of programs on each axis is a parameter to tune.
GRID_PARAMETERS = ("grid0", "grid1", "grid2")


def infer_grid(
    capture: Capture, roles: Roles, sizes: list[str], parameters: Collection[str]
) -> list[str]:
    """Returns a formula for each axis. `sizes` names the integer arguments that will vary."""
    counts = Counts(roles, capture.args, capture.shapes.values(), sizes)
    axes = []
    for axis, programs in enumerate([*capture.grid, 1, 1][:3]):
        if GRID_PARAMETERS[axis] in parameters:
            axes.append(GRID_PARAMETERS[axis])
        elif capture.grid_formulas and axis < len(capture.grid_formulas):
            axes.append(capture.grid_formulas[axis])
        else:
            axes.append(str(counts.of_axis(axis, programs) or programs))
    while len(axes) > len(capture.grid) and axes[-1] == "1":
        axes.pop()
    return axes


def infer_counts(
    capture: Capture, roles: Roles, sizes: list[str], parameters: Collection[str]
) -> dict[str, str]:
    """Returns formulas for the arguments that hold a number of programs or of tiles."""
    programs: dict[str, str] = {}
    for axis, steps in roles.strided_axes.items():
        if axis < len(capture.grid) and GRID_PARAMETERS[axis] in parameters:
            same = [name for name in sorted(steps) if capture.args[name] == capture.grid[axis]]
            programs |= {name: GRID_PARAMETERS[axis] for name in same if name not in parameters}
    counts = Counts(roles, capture.args, capture.shapes.values(), sizes)
    tiles = counts.of_arguments([*parameters, *programs])
    return programs | {name: str(count) for name, count in tiles.items()}
