"""Tests that what a search tries depends on the launch alone."""

import dataclasses
import os
from pathlib import Path

import pytest

import piton
from piton.capture import Capture
from piton.tune import SearchSpec, Settings, tune
from piton.tune.bench import Bench
from piton.tune.space import _in_dependency_order

HERE = Settings(jobs=1, top=1)


@pytest.fixture
def capture():
    return Capture.load(Path(__file__).parents[1] / "stored/scale.piton")


def test_an_autotuners_options_keep_their_order_whatever_the_hash_seed(capture):
    options = {
        "multibuffer": True,
        "tile_mix_cube_loop": 1,
        "set_workspace_multibuffer": 2,
        "tile_mix_vector_loop": 1,
        "limit_auto_multi_buffer_of_local_buffer": "no-l0c",
    }
    tuning = tune(dataclasses.replace(capture, configs=[options]), settings=HERE)
    assert list(tuning.space) == ["BLOCK", *options]


def test_a_formula_sees_the_new_value_of_another(capture):
    spec = SearchSpec({"grid0": [2, 4]}, "grid0", {"n": "BLOCK * grid0", "BLOCK": "200 // grid0"})
    assert tune(capture, spec, HERE).trials[-1].derived == {"BLOCK": 50, "n": 200}
    with pytest.raises(piton.InvalidInputError, match="A, B depend on each other"):
        _in_dependency_order({"A": "B", "B": "A", "C": "C + 1"})


def test_an_option_that_kills_its_worker_spares_the_others_of_its_job(capture, monkeypatch):
    time = Bench.time

    def fatal(bench, point, compiler):
        return time(bench, point, compiler) if point.options["multibuffer"] else os._exit(1)

    monkeypatch.setattr(Bench, "time", fatal)
    spec = SearchSpec({"BLOCK": [64], "multibuffer": [False, True]})
    trials = tune(capture, spec, Settings(jobs=2, top=1)).trials
    assert [trial.reason for trial in trials] == [None, "crashed", None]
