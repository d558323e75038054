"""Formulas for a launch's grid, and for the arguments that count its programs or its tiles."""

from __future__ import annotations

from collections.abc import Collection

from piton.capture import Capture
from piton.frontends.triton.autotune.counts import Counts
from piton.frontends.triton.autotune.roles import Roles

# Where programs share out the work, their number is a parameter of its own.
GRID_KNOBS = ("grid0", "grid1", "grid2")


def infer_grid(
    capture: Capture, roles: Roles, sizes: list[str], knobs: Collection[str]
) -> list[str]:
    """A formula for each axis. `sizes` are the integer arguments that will vary."""
    counts = Counts(roles, capture.args, capture.shapes.values(), sizes)
    axes = []
    for axis, programs in enumerate([*capture.grid, 1, 1][:3]):
        if GRID_KNOBS[axis] in knobs:
            axes.append(GRID_KNOBS[axis])
        elif capture.grid_formulas and axis < len(capture.grid_formulas):
            axes.append(capture.grid_formulas[axis])
        else:
            axes.append(str(counts.of_axis(axis, programs) or programs))
    while len(axes) > len(capture.grid) and axes[-1] == "1":
        axes.pop()
    return axes


def infer_counts(
    capture: Capture, roles: Roles, sizes: list[str], knobs: Collection[str]
) -> dict[str, str]:
    """Formulas for the arguments that hold a number of programs or of tiles."""
    programs: dict[str, str] = {}
    for axis, steps in roles.strided_axes.items():
        if axis < len(capture.grid) and GRID_KNOBS[axis] in knobs:
            same = [name for name in sorted(steps) if capture.args[name] == capture.grid[axis]]
            programs |= {name: GRID_KNOBS[axis] for name in same if name not in knobs}
    counts = Counts(roles, capture.args, capture.shapes.values(), sizes)
    tiles = counts.of_arguments([*knobs, *programs])
    return programs | {name: str(count) for name, count in tiles.items()}
