"""Ctrl-C and the time limit end work that would go on for ever, and leave the device working."""

import contextlib
import math
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import triton
import triton.language as tl

import piton
from piton import runtime
from piton.cli import diagnostics
from support import line_of

BRIEF = 0.03


@triton.jit(do_not_specialize=["step", "endless"])
def count_up(out, step, endless, ATOMIC: tl.constexpr):
    """With a step of 0, the programs from `endless` on never end."""
    mine = out + tl.program_id(0)
    count = tl.where(tl.program_id(0) < endless, 3, 0)
    while count < 3:
        if ATOMIC:
            tl.atomic_add(mine, 1)
        else:
            tl.store(mine, count + 1)
        count += step


def zeros():
    return torch.zeros(8, dtype=torch.int32, device="npu")


def works(atomic=False):
    out = zeros()
    count_up[(8,)](out, 1, 0, atomic)
    return out.tolist() == [3] * 8


@contextlib.contextmanager
def checking():
    piton.install(check=True)
    try:
        yield
    finally:
        piton.install()


@contextlib.contextmanager
def time_limit(seconds):
    limits = {"check": runtime.current().checks}
    piton.install(time_limit=seconds, **limits)
    try:
        yield
    finally:
        piton.install(time_limit=math.inf, **limits)
        del os.environ["PITON_TIME_LIMIT"]


@contextlib.contextmanager
def ctrl_c_soon():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(4 * BRIEF, os.kill, [os.getpid(), signal.SIGINT])
    timer.start()
    try:
        with time_limit(20):  # so that a fault fails the test, and does not hang it
            yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, before)


MODES = {
    "run": contextlib.nullcontext,
    "profile": piton.profile,
    "timing-only": lambda: piton.profile(timing_only=True),
    "check": checking,
}
each_mode = pytest.mark.parametrize("mode", MODES)
each_schedule = pytest.mark.parametrize("atomic", [False, True], ids=["parallel", "in-order"])


@each_mode
@each_schedule
@pytest.mark.parametrize("endless", [0, 7], ids=["all", "last"])
def test_the_time_limit_names_a_line_of_the_loop(mode, atomic, endless):
    with MODES[mode]():
        assert works(atomic)
        with time_limit(BRIEF), pytest.raises(piton.TimeLimitError, match="limit of") as raised:
            count_up[(8,)](zeros(), 0, endless, atomic)
        assert works(atomic)
    error = raised.value
    assert isinstance(error, piton.LimitError)
    assert (error.kernel, error.file) == ("count_up", __file__)
    assert line_of(count_up, "while") <= error.line <= line_of(count_up, "count += step")
    assert diagnostics.of_error(error).kind == "time-limit"


@each_mode
@each_schedule
def test_ctrl_c_stops_a_launch(mode, atomic):
    with MODES[mode]():
        assert works(atomic)
        with ctrl_c_soon(), pytest.raises(KeyboardInterrupt):
            count_up[(8,)](zeros(), 0, 0, atomic)
        assert works(atomic)


def test_ctrl_c_stops_a_what_if():
    with runtime.current().collecting() as calls:
        count_up[(8,)](zeros(), 0, 0, False)
    with ctrl_c_soon(), pytest.raises(KeyboardInterrupt):
        runtime.current().rehearse(*calls[0])


@pytest.mark.parametrize("mode", ["run", "profile"])
def test_ctrl_c_stops_the_launches_of_other_threads(mode):
    assert works()
    outs = [zeros() for _ in range(3)]
    with ThreadPoolExecutor(3) as pool, MODES[mode](), ctrl_c_soon():
        launches = [pool.submit(count_up[(8,)], out, 0, 0, False) for out in outs]
        with pytest.raises(KeyboardInterrupt):
            threading.Event().wait(20)
        assert all(isinstance(each.exception(), KeyboardInterrupt) for each in launches)
    assert works()


def test_the_limit_outlasts_another_install_and_reaches_children():
    assert works()
    with time_limit(BRIEF):
        piton.install()
        assert os.environ["PITON_TIME_LIMIT"] == str(BRIEF)
        with pytest.raises(piton.TimeLimitError):
            count_up[(8,)](zeros(), 0, 0, False)


@pytest.mark.parametrize("seconds", [0, -1, math.nan, "soon"])
def test_a_limit_must_be_positive(seconds):
    with pytest.raises(piton.InvalidInputError, match="seconds above 0"):
        piton.install(time_limit=seconds)
