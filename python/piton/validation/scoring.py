"""The figures of merit: errors, rankings and pipe ratios."""

from __future__ import annotations

import csv
import dataclasses
import functools
import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Sequence

from piton.validation import measurements
from piton.validation.measurements import Measurement

CLOSE = 0.25
APART = 1.1  # measured times closer than this are not ranked


@dataclasses.dataclass(frozen=True)
class Result:
    measurement: Measurement
    simulated_us: float
    held_out_us: float | None = None  # with figures fitted without the row's family
    workload: str = ""
    ratios: dict[str, float] = dataclasses.field(default_factory=dict)
    roofline_us: float | None = None

    def error(self, time_us: float | None = None) -> float:
        return (self.simulated_us if time_us is None else time_us) / self.measurement.time_us - 1


TimeOf = Callable[[Result], float | None]


@dataclasses.dataclass(frozen=True)
class Errors:
    median: float
    close: float  # the share within `CLOSE`


def simulated(result: Result) -> float:
    return result.simulated_us


def held_out(result: Result) -> float | None:
    return result.held_out_us


def roofline(result: Result) -> float | None:
    return result.roofline_us


def errors(scored: Sequence[Result], time_of: TimeOf = simulated) -> Errors | None:
    sizes = [abs(each.error(time)) for each in scored if (time := time_of(each)) is not None]
    if not sizes:
        return None
    return Errors(statistics.median(sizes), sum(size <= CLOSE for size in sizes) / len(sizes))


def _log_ratios(all_results: Sequence[Result], time_of: TimeOf) -> Iterator[tuple[float, float]]:
    """Measured and simulated, for each two rows that time one kernel."""
    for one, other in itertools.combinations(all_results, 2):
        a, b = one.measurement, other.measurement
        if a.pair and a.pair == b.pair and (x := time_of(one)) and (y := time_of(other)):
            yield math.log(a.time_us / b.time_us), math.log(x / y)


def rankings(all_results: Sequence[Result], time_of: TimeOf = simulated) -> tuple[int, int]:
    """How many pairs are ranked rightly, and of how many. A tie is wrong."""
    pairs = [pair for pair in _log_ratios(all_results, time_of) if abs(pair[0]) > math.log(APART)]
    return sum(measured * made > 0 for measured, made in pairs), len(pairs)


def busiest_pipes(all_results: Sequence[Result]) -> tuple[int, int, float]:
    """How many rows have the measured busiest pipe, of how many, and the mean gap of a ratio."""
    both = [(each.measurement.ratios, each.ratios) for each in all_results]
    both = [(real, made) for real, made in both if real and made]
    same = sum(
        max(real, key=real.__getitem__) == max(made, key=made.__getitem__) for real, made in both
    )
    gaps = [abs(made.get(pipe, 0) - share) for real, made in both for pipe, share in real.items()]
    return same, len(both), statistics.fmean(gaps) if gaps else 0.0


@functools.cache
def results() -> tuple[Result, ...]:
    """Each row as the last calibration simulated it."""
    rows = {row.id: row for row in measurements.times()}
    with measurements.RESULTS.open(newline="", encoding="utf-8") as file:
        return tuple(
            Result(
                rows[row["id"]],
                float(row["simulated_us"]),
                float(row["held_out_us"]),
                row["workload"],
            )
            for row in csv.DictReader(file)
        )


def resolution() -> float:
    """The relative gap between two simulated times of one kernel that is too small to trust.

    It is the median error in the ratio of two device-timed configs, with their family held out.
    """
    scored = [each for each in results() if each.measurement.use == "score"]
    return math.expm1(statistics.median(abs(a - b) for a, b in _log_ratios(scored, held_out)))
