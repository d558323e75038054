"""Fits the chip figures that no document gives: `python -m piton.validation.calibrate`.

It fits once on all rows, for the chip files, and once without each family, for the error that a
kernel we have never seen can expect. It rewrites the fitted chip files and `results.csv`.
"""

from __future__ import annotations

import csv
import dataclasses
import io
import math
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from piton import chips
from piton.support.files import write_whole
from piton.validation import fitting, measurements
from piton.validation.fitting import Array, Parameter
from piton.validation.measurements import Measurement
from piton.validation.simulation import Prediction, predict

# No prior comes from a row that is scored. docs/reference/chips.md names the sources.
PARAMETERS = (
    Parameter("launch.fixed_us", 0.59, 0.3, 1.5, "lab: an empty kernel"),
    Parameter("launch.dispatch_us", 0.042, 0.025, 0.06, "lab: empty kernels on 2 and 40 cores"),
    Parameter("launch.prologue_cycles", 900, 200, 1600, "vt: the vendor's smallest cast"),
    Parameter("scalar.issue_cycles", 7, 3, 30, "vt: 13 cycles a call, less 6 for its loop"),
    Parameter("costs.scalar_element.per_unit", 33, 16, 40, "add: 34 cycles an element; vt: 32"),
    Parameter("flags.local_cycles", 10, 1, 60, "a guess"),
    Parameter("cube.sustained", 0.95, 0.85, 1, "mm: its clock falls to 0.89 in 4 ms"),
    Parameter("hbm.latency_cycles", 170, 50, 600, "add: two loads of 8 KiB on one core"),
    Parameter("hbm.turnaround", 0.25, 0.01, 0.6, "vt: the vendor's copy against plain reads"),
    Parameter("l2.same_request_cycles", 75, 20, 200, "as for a line of arguments"),
    Parameter("routes.UB.GM.start_cycles", 142, 100, 500, "kpp"),
    Parameter("routes.GM.L1.bytes_per_cycle", 96, 85, 171, "vt: two tiles in 871 cycles"),
    Parameter("routes.GM.L1.burst_cycles", 2, 1, 6, "copy: rows of 128 B take 5.3 at most"),
    Parameter("routes.GM.L1.misaligned_bytes_per_cycle", 20, 8, 119, "copy: a pitch 2 B short"),
    Parameter("hbm.gb_per_s", 709, 600, 800, "prof's 800, at a 910B3's share of it", "910B4"),
    Parameter("l2.gb_per_s", 3085, 2000, 4000, "copy's 6000, scaled by prof's table", "910B4"),
)


_CUBE_ONLY = ("cube.", "routes.GM.L1.")


class _Model:
    """The rows as a function of the parameters. An autotuned row keeps its first winner."""

    def __init__(self, rows: Sequence[Measurement], start: Array) -> None:
        self._known: dict[object, Prediction] = {}
        self._vector_only: set[str] = set()
        self.rows = []
        for row in rows:
            made = self.predict(row, start)
            if "aic.cube" not in made.ratios:
                self._vector_only.add(row.id)
            self._known[row.id, self._figures(row, start)] = made
            self.rows.append(
                dataclasses.replace(row, candidates=(made.workload or row.candidates[0],))
            )
        self.fitted = [row for row in self.rows if row.use != "rank"]
        self.families = np.array([row.family for row in self.fitted for _ in (0, *row.ratios)])

    def _figures(self, row: Measurement, values: Array) -> tuple[tuple[str, float], ...]:
        return tuple(
            (each.key, float(value))
            for each, value in zip(PARAMETERS, values, strict=True)
            if each.chip in ("", chips.split_release(row.chip)[0])
            and not (row.id in self._vector_only and each.key.startswith(_CUBE_ONLY))
        )

    def predict(self, row: Measurement, values: Array) -> Prediction:
        figures = self._figures(row, values)
        if (row.id, figures) not in self._known:
            self._known[row.id, figures] = predict(row, dict(figures))
        return self._known[row.id, figures]

    def residuals(self, values: Array) -> Array:
        errors = []
        for row in self.fitted:
            made = self.predict(row, values)
            errors.append(math.log(made.time_us / row.time_us))
            errors += [made.ratios[pipe] - share for pipe, share in row.ratios.items()]
        return np.array(errors)


def _write_chip_files(values: Array) -> None:
    folder = Path(chips.__file__).parent
    for name, extends, chip in (
        ("_910b_fitted", "_910b_core", ""),
        ("_910b4_fitted", "_910b_fitted", "910B4"),
    ):
        figures = {
            each.key: chips.Figure(value, "fitted", f"from a prior of {each.prior:g} ({each.why})")
            for each, value in zip(PARAMETERS, values, strict=True)
            if each.chip == chip
        }
        comment = "Written by `python -m piton.validation.calibrate`."
        write_whole(folder / f"{name}.toml", fitting.chip_file(comment, extends, figures))


def main() -> None:
    # The search starts from the figures that ship. That saves time, and is no part of its loss.
    start = np.array([chips.load(each.chip or "910B3").number(each.key) for each in PARAMETERS])
    model = _Model([row for row in measurements.times() if row.use != "dropped"], start)
    point = fitting.survey(model.residuals, start)
    fitted = fitting.minimise(PARAMETERS, model.residuals, point, rounds=3)
    print(f"with all rows: {fitted.tolist()}", file=sys.stderr)

    held_out = {}
    for family in sorted({row.family for row in model.rows if row.use == "score"}):
        others = point.only(model.families != family)
        held_out[family] = fitting.minimise(PARAMETERS, others.extrapolate, others, rounds=20)
        print(f"without {family}: {held_out[family].tolist()}", file=sys.stderr)

    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(["id", "simulated_us", "held_out_us", "workload"])
    for row in model.rows:
        times = (
            model.predict(row, at).time_us for at in (fitted, held_out.get(row.family, fitted))
        )
        writer.writerow([row.id, *(f"{time:.5g}" for time in times), row.candidates[0].text])
    _write_chip_files(fitted)
    write_whole(measurements.RESULTS, table.getvalue())


if __name__ == "__main__":
    main()
