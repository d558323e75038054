"""Collects the figures of `piton validate`: python benchmarks/renew_results.py accuracy"""

import math

import record
from piton import validation
from piton.validation import Result, measurements, scoring, simulation, survey

WORST_ROWS = 10


def describe(results: list[Result], time_of: scoring.TimeOf = scoring.simulated) -> str:
    errors = scoring.errors(results, time_of)
    return f"{errors.median_text}, {errors.close:.0%}" if errors else ""


def add_times() -> None:
    results = simulation.built_in_results("score", "rank")
    scored = [
        simulation.with_vendors_time(result)
        for result in results
        if result.measurement.use == "score"
    ]
    kinds = scoring.simulated, scoring.held_out, scoring.roofline, scoring.vendor
    for family, group in (scoring.grouped(scored, "family") | {"**all**": scored}).items():
        record.add_row("families", family, len(group), *(describe(group, kind) for kind in kinds))

    by_error = sorted(scored, key=lambda result: -abs(result.error(result.held_out_us)))
    for result in by_error[:WORST_ROWS]:
        error = result.error(result.held_out_us)
        record.add_row("worst", result.measurement.id, f"`{result.workload}`", f"{error:+.0%}")

    compared = [result for result in scored if result.vendor_us is not None]
    for result in compared:
        if scoring.CLOSE < abs(error := result.error(result.vendor_us)) < math.inf:
            row = result.measurement.id, f"`{result.workload}`"
            record.add_row("vendor_worst", *row, f"{result.error():+.0%}", f"{error:+.0%}")

    pipes = scoring.pipe_agreement(scored)
    record.add_values(
        launches=len(scored),
        held_out_median=f"{scoring.errors(scored, scoring.held_out).median:.1%}",
        vendor_median=f"{scoring.errors(scored, scoring.vendor).median:.1%}",
        vendor_rows=len(compared),
        vendor_refused=sum(result.vendor_us == math.inf for result in scored),
        ranked_vendor="{} of {}".format(*scoring.rankings(scored, scoring.vendor)),
        ranked="{} of {}".format(*scoring.rankings(scored)),
        ranked_held_out="{} of {}".format(*scoring.rankings(scored, scoring.held_out)),
        ranked_with_any_timer="{} of {}".format(*scoring.rankings(results)),
        resolution=f"{validation.resolution():.1%}",
        same_busiest_pipe=f"{pipes.same_busiest} of {pipes.rows}",
        pipe_gap=f"{pipes.mean_gap:.2f}",
    )


def add_verdicts() -> None:
    for title, from_users in (("reported by users", True), ("from AscendNPU-IR 1.1.0", False)):
        verdicts = [each for each in measurements.verdicts() if each.is_from_user == from_users]
        counts = [simulation.agreement(verdicts, on_fits=on_fits) for on_fits in (True, False)]
        record.add_row("verdicts", title, *(f"{agreed} of {total}" for agreed, total in counts))


def add_survey() -> None:
    results = survey.results()
    for family, group in (scoring.grouped(results, "family") | {"**all**": results}).items():
        ratios = [result.simulated_us / result.measurement.time_us for result in group]
        spread = f"{min(ratios):.3f} to {max(ratios):.2f}"
        record.add_row("survey", family, len(group), describe(group), spread)
    record.add_values(
        survey_measurements=survey.MEASUREMENTS,
        survey_median=f"{survey.MEDIAN_ERROR:.0%}",
        survey_version=survey.PITON_VERSION,
        survey_rows=len(results),
    )


if __name__ == "__main__":
    record.add_values(machine="any, since the times are simulated")
    add_times()
    add_verdicts()
    add_survey()
