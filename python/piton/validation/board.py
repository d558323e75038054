"""A board's msprof rows against a saved profile of the same script, and a chip file from both."""

from __future__ import annotations

import json
import os
import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from piton import chips
from piton.errors import InvalidInputError
from piton.profiling.model import Launch, Profile
from piton.validation import fitting
from piton.validation.measurements import Measurement
from piton.validation.scoring import Result
from piton.validation.tables import Row, Table

# The column of a launch's time in msprof's op_summary, and in torch_npu's kernel_details.
DURATIONS = ("task duration(us)", "duration(us)")
_RATIOS = {
    **{f"aiv.{pipe}": f"aiv_{pipe}_ratio" for pipe in ("scalar", "mte2", "mte3")},
    **{f"aic.{pipe}": f"aic_{pipe}_ratio" for pipe in ("scalar", "mte1", "mte2", "fixpipe")},
    "aiv.vector": "aiv_vec_ratio",
    "aic.cube": "aic_mac_ratio",
}
FIT_SIGNATURE = rb"# Fitted by `piton validate` "
_REPORTED_NAME_LENGTH = 49  # Triton-Ascend gives the runtime only the end of a longer name.
# Each part of a critical path, the figures that it grows with, and those that it shrinks with.
_PARTS = {
    "launch": (r"launch\.fixed_us", ""),
    "dispatch": (r"launch\.dispatch_us", ""),
    "prologue": (r"launch\.prologue_cycles", ""),
    "memory": (r"hbm\.latency_cycles|routes\..*GM.*_cycles", r".*gb_per_s|routes\..*GM.*per_cycle"),
    "vector": (r"costs\.v.*|vector\..*_cycles", ""),
    "cube": ("", r"cube\.sustained"),
    "scalar": (r"costs\.scalar_.*|scalar\..*_cycles", ""),
}

Match = tuple[Result, Launch]


def _signature(launch: Launch) -> str:
    shapes = [arg.get("shape") for arg in launch.args]
    return json.dumps([shapes, launch.grid, launch.constants, launch.options], sort_keys=True)


def _kernel_of(name: str, kernels: set[str]) -> str:
    """The toolchain may add a number and the kind of core to a kernel's name."""
    bare = re.sub(r"(_\d+)?(_mix_ai[cv])?$", "", name)
    for known in (name, bare):
        if known in kernels:
            return known
    cut = [kernel for kernel in kernels if kernel[-_REPORTED_NAME_LENGTH:] in (name, bare)]
    return cut[0] if len(cut) == 1 else bare


def _duration(row: Row) -> float:
    return row.number(DURATIONS[0]) or row.number(DURATIONS[1]) or 0


def _start(row: Row) -> float:
    return row.number("task start time(us)") or row.number("start time(us)") or 0


def _match(chip: str, launches: Sequence[Launch], rows: Sequence[Row]) -> Match:
    launch = sorted(launches, key=lambda each: each.cycles)[len(launches) // 2]
    ratios = {
        pipe: statistics.median(shares)
        for pipe, column in _RATIOS.items()
        if pipe in launch.pipes
        and (shares := [share for row in rows if (share := row.number(column)) is not None])
    }
    time_us = statistics.median(map(_duration, rows))
    name = f"{launch.kernel} {'x'.join(map(str, launch.grid))}"
    measured = Measurement(name, launch.kernel, chip, time_us, ratios, pair=launch.kernel)
    busy = {pipe: use["busy"] for pipe, use in launch.pipes.items()}
    return Result(measured, launch.duration_us, ratios=busy), launch


def match(table: Table, profile: Profile) -> tuple[list[Match], list[str]]:
    """The medians of like launches, and why any kernel of the profile is left out.

    Rows are told apart by name and block count, and then by their order.
    """
    table.require("op name", "name")
    table.require("block dim", "block num")
    kernels = {launch.kernel for launch in profile.launches}
    simulated: dict[tuple[str, float], list[Launch]] = defaultdict(list)
    for launch in profile.launches:
        if not launch.autotune_trial:
            simulated[launch.kernel, launch.blocks].append(launch)
    measured: dict[tuple[str, float | None], list[Row]] = defaultdict(list)
    for row in sorted(table.rows, key=_start):
        if _duration(row):
            blocks = row.number("block dim") or row.number("block num")
            name = row.text("op name") or row.text("name")
            measured[_kernel_of(name, kernels), blocks].append(row)

    matches, left_out = [], []
    for (kernel, blocks), launches in simulated.items():
        found, signatures = measured[kernel, blocks], [_signature(each) for each in launches]
        if not found:
            alike = {name for name, _ in measured if name.casefold() == kernel.casefold()}
            others = "".join(f", but one of {name}" for name in sorted(alike - {kernel}))
            left_out.append(f"{kernel} on {blocks} blocks: no measured row{others}")
        elif len(set(signatures)) == 1:
            matches.append(_match(profile.chip, launches, found))
        elif len(found) != len(launches):
            left_out.append(
                f"{kernel} on {blocks} blocks: {len(found)} measured rows cannot be paired with "
                f"{len(launches)} launches that differ"
            )
        else:
            for signature in dict.fromkeys(signatures):
                own = [i for i, other in enumerate(signatures) if other == signature]
                matches.append(
                    _match(profile.chip, [launches[i] for i in own], [found[i] for i in own])
                )
    return matches, left_out


def _shares_us(launch: Launch) -> list[float]:
    """The launch's time in each of `_PARTS`, and last in none of them."""
    if not launch.critical_path:
        raise InvalidInputError("a fit needs critical paths: profile without --detail times")
    cycles = dict.fromkeys([*_PARTS, ""], 0.0)
    for step in launch.critical_path:
        pipe, activity = str(step.get("pipe")).rpartition(".")[2], step["activity"]
        moves = activity in ("load", "store", "hand-over") and pipe != "scalar"
        part = activity if activity in _PARTS else "memory" if moves else pipe
        cycles[part if part in _PARTS else ""] += step["cycles"]
    if (total := sum(cycles.values())) < 1 or min(cycles.values()) < -1:
        raise InvalidInputError(f"the critical path of {launch.kernel} does not add up to its time")
    return [launch.duration_us * each / total for each in cycles.values()]


def fit(matches: Sequence[Match], chip: str) -> tuple[str, dict[str, float]]:
    """A chip file that extends `chip`, and the factor on each part of the critical paths.

    It is a first-order fit: the paths are taken to stay as they are.
    """
    shares = np.array([_shares_us(launch) for _, launch in matches])
    measured = np.array([result.measurement.time_us for result, _ in matches])

    def residuals(factors: fitting.Array) -> fitting.Array:
        return np.array(np.log(shares @ np.append(factors, 1) / measured))

    parameters = [fitting.Parameter(part, 1, 0.5, 2, "") for part in _PARTS]
    start = fitting.survey(residuals, np.ones(len(parameters)))
    fitted = fitting.minimise(parameters, residuals, start, rounds=20)
    factors = dict(zip(_PARTS, fitted.tolist(), strict=True))

    base = chips.load(chip)
    name, release = chips.split_release(chip)
    figures = {key: base.figures[key] for key in chips.RELEASES.get(release, ())}
    for part, (grows, shrinks) in _PARTS.items():
        for key, figure in base.figures.items():
            power = bool(re.fullmatch(grows, key)) - bool(re.fullmatch(shrinks, key))
            if power and factors[part] != 1:
                value = float(figure.value) * factors[part] ** power
                basis = figure.basis if figure.basis in ("assumed", "vendor-model") else "fitted"
                figures[key] = chips.Figure(value, basis, f"{part} time x {factors[part]:g}")
    extends = str(Path(name).resolve()) if os.path.isfile(name) else chips.load(name).name
    comment = f"Fitted by `piton validate` to {len(matches)} measured kernels."
    return fitting.chip_file(comment, extends, figures), factors
