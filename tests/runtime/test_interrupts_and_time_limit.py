"""Ctrl-C and the time limit end work that would go on for ever, and leave the device working."""

import contextlib
import math
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from swft.api import move_to_ub, vadds
from swft.core import Scalar, Tensor, dynamic_loop, native_jit

import piton
from piton import _core, runtime
from piton.cli import diagnostics
from support import checking, line_of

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
def time_limit(seconds):
    piton.install(time_limit=seconds)
    try:
        yield
    finally:
        piton.install(time_limit=math.inf)
        del os.environ["PITON_TIME_LIMIT"]


@contextlib.contextmanager
def interruptible():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with time_limit(20):  # With this limit, a bug fails the test instead of hanging it.
            yield
    finally:
        signal.signal(signal.SIGINT, before)


@contextlib.contextmanager
def stopped_by_ctrl_c():
    began, ended = threading.Event(), threading.Event()

    def interrupt():
        began.wait()
        if not ended.wait(2 * BRIEF):
            os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with interruptible(), pytest.raises(KeyboardInterrupt), contextlib.ExitStack() as stack:
        stack.callback(ended.set)
        began.set()
        yield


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
        with stopped_by_ctrl_c():
            count_up[(8,)](zeros(), 0, 0, atomic)
        assert works(atomic)


def test_ctrl_c_stops_a_backward_pass_on_the_thread_that_takes_the_signal():
    class Endless(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.clone())

        @staticmethod
        def backward(context, gradient):
            assert threading.current_thread() is threading.main_thread()
            with stopped_by_ctrl_c():
                count_up[(8,)](zeros(), 0, 0, False)
            return gradient

    x = torch.ones(2, device="npu", requires_grad=True)
    Endless.apply(x).sum().backward()
    assert x.grad.tolist() == [1, 1]


def test_ctrl_c_stops_a_what_if():
    with runtime.current().collecting() as calls:
        count_up[(8,)](zeros(), 0, 0, False)
    with stopped_by_ctrl_c():
        runtime.current().dry_run(*calls[0])


@pytest.mark.parametrize("mode", ["run", "profile"])
def test_ctrl_c_stops_the_launches_of_other_threads(mode):
    assert works()
    outs = [zeros() for _ in range(3)]
    with MODES[mode](), interruptible(), ThreadPoolExecutor(3) as pool:
        launches = [pool.submit(count_up[(8,)], out, 0, 0, False) for out in outs]
        # Threads that wait for the lock stop too. A second Ctrl-C stops any that started late.
        for patience in (0.1, 2):
            wait(launches, patience)
            with pytest.raises(KeyboardInterrupt):
                signal.raise_signal(signal.SIGINT)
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


def test_autotuning_skips_a_config_that_passes_the_limit():
    assert works()
    configs = [triton.Config({"step": step}) for step in (0, 1)]
    tuned, out = triton.autotune(configs, key=[])(count_up), zeros()
    with time_limit(2), pytest.warns(piton.TimeLimitWarning, match="skips {'step': 0}"):
        tuned[(8,)](out, endless=0, ATOMIC=False)
    assert out.tolist() == [3] * 8


@triton.jit
def unrolled(out, TIMES: tl.constexpr):
    for i in tl.static_range(TIMES):
        tl.store(out + i, i)


def test_the_front_end_stops_on_a_line_of_the_kernel():
    with time_limit(BRIEF), pytest.raises(piton.TimeLimitError, match="compile") as raised:
        unrolled[(1,)](zeros(), 30_000)
    assert raised.value.line - line_of(unrolled, "for") in (0, 1)
    with stopped_by_ctrl_c():
        unrolled[(1,)](zeros(), 30_000)


def test_the_passes_stop_on_a_line_of_the_kernel():
    function = unrolled.warmup(zeros(), 100, grid=(1,)).tile_ir
    with time_limit(1e-9), pytest.raises(piton.TimeLimitError, match="compile") as raised:
        _core.compile(function, runtime.current().target.core, _core.Options())
    assert raised.value.file == __file__


@native_jit(core_num=2)
def swft_loop(x, trips):
    for _ in dynamic_loop(trips):
        for _ in dynamic_loop(trips):
            x.load(vadds(move_to_ub(x), Scalar("FP16", 1)))


def test_a_swft_launch_stops():
    x = Tensor(np.zeros(16, np.float16))
    swft_loop(x, 1)
    with stopped_by_ctrl_c():
        swft_loop(x, 10**9)
    with time_limit(BRIEF), pytest.raises(piton.TimeLimitError, match="launch") as raised:
        swft_loop(x, 10**9)
    assert (raised.value.kernel, raised.value.file) == ("swft_loop", __file__)


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_the_cpu_operator_of_hisa(threads):
    """Uninterrupted, this call would do half a teraflop of work."""
    count, length = 20_000, 1 << 16
    queries, weights, keys = (
        torch.ones(count, 16, 16),
        torch.ones(count, 16),
        torch.ones(length, 16),
    )
    result = torch.full((count, 8), -7, dtype=torch.int32)
    batch = _core.HisaBatch(keys, None, None, None, None, None, length, 128)
    with stopped_by_ctrl_c():
        batch.select(result, queries, weights, None, None, None, length, False, False, threads)
    assert result[-1].tolist() == [-7] * 8
