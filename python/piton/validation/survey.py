"""A stored survey of the model's error on kernels that it was not built on.

Each kernel was run from its own project's source on Piton 0.1.0, with nothing fitted. Those sources
do not ship with Piton, so no command recomputes these times. docs/internals/accuracy.md has more.
"""

from __future__ import annotations

import csv

from piton.validation.measurements import FOLDER, Measurement
from piton.validation.scoring import Result

PITON_VERSION = "0.1.0"
# These two describe the whole survey. `survey.csv` has the rows whose single times were kept.
MEASUREMENTS = 256
MEDIAN_ERROR = 0.40


def results() -> list[Result]:
    """Returns the rows of `survey.csv`, each with the time that Piton gave for it then."""
    with (FOLDER / "survey.csv").open(newline="", encoding="utf-8") as file:
        return [
            Result(
                Measurement(row["id"], row["family"], row["chip"], float(row["time_us"]), {}),
                float(row["simulated_us"]),
            )
            for row in csv.DictReader(file)
        ]
