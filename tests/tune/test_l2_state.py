"""Tests that the tuner times each config from the L2 contents that a profile gives that launch."""

import pytest
import triton
import triton.language as tl
from tune_support import zeros

import piton
from piton.capture import Capture
from piton.capture.watch import Watcher
from piton.tune import SearchSpec, Settings, tune
from support import profiled

N = 40 << 15


@triton.jit
def fill(x, BLOCK: tl.constexpr):
    tl.store(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 1.0)


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(x + at) + tl.load(y + at))


def once(launch, x):
    launch()


def after_a_producer(launch, x):
    fill[(len(x) // 8192,)](x, 8192)
    launch()


def in_a_loop(launch, x):
    for _ in range(3):
        launch()


def in_a_benchmark(launch, x):
    triton.testing.do_bench(launch)


def run(program, block):
    x, y, out = zeros(N), zeros(N), zeros(N)
    program(lambda: add[(40,)](x, y, out, N, block), x)


def captured_add(program):
    with (watcher := Watcher("add")).watching():
        run(program, 512)
    return watcher.kept["add"].capture


@pytest.mark.parametrize("program", [once, after_a_producer, in_a_loop, in_a_benchmark])
def test_each_config_profiles_as_it_was_timed(program, tmp_path):
    captured_add(program).save(tmp_path / "add.piton")
    capture = Capture.load(tmp_path / "add.piton")
    tuning = tune(capture, SearchSpec({"BLOCK": [8192]}), Settings(jobs=1))
    for trial in tuning.trials:
        with piton.profile(detail="times") as profile:
            run(program, trial.config["BLOCK"])
        assert trial.measures["cycles"] == pytest.approx(profile.launches[-1].cycles, rel=0.002)
    assert profiled(capture.replay).cycles == tuning.original.measures["cycles"]


def test_contents_that_the_launch_cannot_have_are_refused():
    capture = captured_add(after_a_producer)
    capture.l2.append([3, 0, 512, False])
    with pytest.raises(piton.InvalidInputError, match="contents of L2"):
        capture.replay()
