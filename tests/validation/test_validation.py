"""The validation set: CI fails here if the error against measured times grows."""

import dataclasses
import json
import math
from pathlib import Path

import numpy as np
import pytest

from piton import validation
from piton.target import load_target
from piton.validation import fitting, measurements, scoring, simulation
from piton.validation.calibrate import PARAMETERS
from piton.validation.measurements import Measurement, Workload
from piton.validation.scoring import Result

RECORDED = Path(__file__).parents[2] / "benchmarks" / "results" / "accuracy.json"


@pytest.fixture(scope="module")
def scored():
    return simulation.built_in_results("score")


def test_the_error_has_not_grown(scored):
    errors = scoring.errors(scored)
    assert len(scored) == 89
    assert errors.median <= 0.05
    assert errors.close >= 0.95
    assert scoring.errors(scored, scoring.roofline).median > 3 * errors.median


def test_pairs_are_ranked_as_measured(scored):
    right, count = scoring.rankings(scored)
    assert right >= 0.95 * count > 20


def test_pipes_are_as_busy_as_measured(scored):
    same, count, gap = scoring.pipe_agreement(scored)
    assert same == count == 9
    assert gap <= 0.1


def test_the_stored_results_describe_this_model(scored):
    assert scoring.drift(scored) < scoring.MAX_DRIFT, "run python -m piton.validation.calibrate"


def test_a_family_that_was_held_out_is_still_close(scored):
    # The last calibration gives the factor by which holding a family out moves each of its rows.
    # Applying it to today's simulated time makes this test fail when the simulator gets worse.
    factors = {
        row.measurement.id: row.held_out_us / row.simulated_us for row in validation.results()
    }
    moved = [
        dataclasses.replace(row, held_out_us=row.simulated_us * factors[row.measurement.id])
        for row in scored
    ]
    errors = scoring.errors(moved, scoring.held_out)
    assert errors.median <= 0.05
    assert errors.close >= 0.9
    assert 0 < validation.resolution() < 0.1


def test_the_results_page_gives_todays_errors(scored):
    groups = scoring.grouped(scored, "family") | {"**all**": scored}
    recorded = json.loads(RECORDED.read_text())["tables"]["families"]
    assert [row[0] for row in recorded] == list(groups)
    for family, _, *cells in recorded:
        kinds = scoring.simulated, scoring.held_out, scoring.roofline
        errors = [scoring.errors(groups[family], kind) for kind in kinds]
        today = [f"{each.median:.1%}, {each.close:.0%}" for each in errors]
        assert cells[:3] == today, "run python benchmarks/renew_results.py accuracy"


# The rows were measured with older releases than either, and 2.1 is the further from those. It is
# scored only on the rows whose grids it does not fold.
@pytest.mark.parametrize(
    ("release", "median", "close"), [("2.1.0", 0.11, 0.64), ("1.2.0", 0.07, 0.84)]
)
def test_the_error_of_the_vendors_programs_has_not_grown(
    scored, use_release, release, median, close
):
    use_release(release)
    # Only the config that wins with the built-in compiler is compiled, which is quicker.
    timed = []
    for result in scored:
        row = dataclasses.replace(result.measurement, candidates=(Workload(result.workload),))
        timed.append(simulation.with_vendors_time(dataclasses.replace(result, measurement=row)))
    errors = scoring.errors(timed, scoring.vendor)
    assert errors.median <= median
    assert errors.close >= close


def test_verdicts_are_the_real_ones():
    verdicts = measurements.verdicts()
    wrong = [v for v in verdicts if simulation.fits(v.workload, load_target(v.chip)) != v.fits]
    assert all(not each.is_from_user for each in wrong)
    assert len(wrong) <= 0.05 * len([each for each in verdicts if not each.is_from_user])


def test_fitted_parameters_keep_their_bounds():
    for each in PARAMETERS:
        figure = load_target(each.chip or "910B3").chip.parameters[each.key]
        assert figure.basis == "fitted"
        assert each.low <= figure.value <= each.high


def test_a_dropped_row_says_why():
    assert all(row.note for row in measurements.times() if row.use == "dropped")


def test_a_fit_finds_known_values_despite_an_outlier_and_stops_at_a_bound():
    sizes = np.arange(1.0, 21)
    measured = (3 + 0.5 * sizes) * np.where(sizes == 7, 5, 1)

    def fit(most):
        def residuals(values):
            return np.log((values[0] + values[1] * sizes) / measured)

        parameters = [
            fitting.Parameter("a", 2, 1, 9, ""),
            fitting.Parameter("b", 0.3, 0.1, most, ""),
        ]
        start = fitting.linearise(residuals, np.array([2, 0.3]))
        return fitting.minimise(parameters, residuals, start, rounds=20)

    assert fit(most=2) == pytest.approx([3, 0.5], rel=0.05)
    assert fit(most=0.4)[1] == 0.4


def test_a_tie_or_a_reversal_is_ranked_wrongly():
    times = [(10, 1), (10.5, 2), (20, 2), (40, 1.5)]
    rows = [Result(Measurement("", "", "", real, {}, pair="k"), made) for real, made in times]
    # Of the five pairs more than 10% apart, only those with the first row are right.
    assert scoring.rankings(rows) == (2, 5)


def test_a_row_whose_configs_all_overflow_has_no_time():
    row = Measurement(
        "big", "", "910B3", 1, {}, candidates=(Workload("norms.softmax m=2 n=65536"),)
    )
    assert simulation.predict(row).time_us == math.inf
