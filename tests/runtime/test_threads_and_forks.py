"""Python threads and forked children share the device, and lose nothing."""

import contextlib
import ctypes
import multiprocessing
import sys
import threading
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from swft.api import move_to_ub, vadds
from swft.core import Scalar, Tensor, native_jit

import piton
from piton import runtime
from support import checking

THREADS, ROUNDS = 4, 25


def shift(x, out, by, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n) + by, at < n)


def in_threads(work):
    """Calls `work(number)` on several threads at once, with frequent thread switches."""
    barrier, interval = threading.Barrier(THREADS), sys.getswitchinterval()

    def start(number):
        barrier.wait()
        return work(number)

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(start, range(THREADS)))
    finally:
        sys.setswitchinterval(interval)


def shift_often(kernel, number, rounds=ROUNDS, **settings):
    """Each round frees the tensors of the one before."""
    for index in range(rounds):
        n = 1000 + index % 2
        x, out = torch.arange(n).float().npu() * 2, torch.empty(n, device="npu")
        kernel[lambda meta, n=n: (triton.cdiv(n, meta["BLOCK"]),)](
            x, out, float(number), n, **settings
        )
        assert torch.equal(out.cpu(), torch.arange(n) * 2.0 + number)


@pytest.mark.parametrize("mode", [contextlib.nullcontext, checking])
def test_threads_get_right_values_even_while_compiling(mode):
    kernel, filters = triton.jit(shift), list(warnings.filters)
    with mode():
        in_threads(lambda number: shift_often(kernel, number, BLOCK=128))
    assert warnings.filters == filters


@pytest.mark.parametrize("timing_only", [False, True])
def test_one_profile_records_every_launch_and_host_op(timing_only):
    kernel, clock = triton.jit(shift), runtime.current().clock
    start = clock.now()
    with piton.profile(timing_only=timing_only) as recorded, clock.running():
        in_threads(lambda number: shift_often(kernel, number, BLOCK=128))
    shifts = Counter(launch.args[2]["value"] for launch in recorded.launches)
    assert shifts == dict.fromkeys(range(THREADS), ROUNDS)
    assert recorded.host_ops["aten::mul"] == THREADS * ROUNDS
    assert clock.now().kernel_us - start.kernel_us == pytest.approx(recorded.duration_us)


def test_launch_count_is_exact_with_many_threads():
    kernel = triton.jit(shift)
    with piton.profile(launch_skip=3, launch_count=5, detail="times") as recorded:
        in_threads(lambda number: shift_often(kernel, number, 5, BLOCK=128))
    assert len(recorded.launches) == 5


def test_autotuning_gives_the_times_that_one_thread_gets():
    def tuned():
        configs = [triton.Config({"BLOCK": block}) for block in (8, 128)]
        return triton.autotune(configs, key=[])(triton.jit(shift))

    alone, shared, plain = tuned(), tuned(), triton.jit(shift)
    shift_often(alone, 0, 1)
    in_threads(
        lambda number: (
            shift_often(shared, number) if number % 2 else shift_often(plain, number, BLOCK=128)
        )
    )
    assert list(shared.configs_timings.values()) == list(alone.configs_timings.values())


def test_swft_keeps_its_chip_to_its_own_thread():
    @native_jit()
    def increment(x):
        x.load(vadds(move_to_ub(x), Scalar("FP16", 1)))

    def work(number):
        x, chips = Tensor(np.zeros(16, np.float16)), set()
        for _ in range(ROUNDS):
            increment(x)
            chips.add(torch.npu.get_device_name())
        x.sync_device_to_host()
        return chips, x.as_numpy().tolist()

    assert in_threads(work) == [({"Ascend910B3"}, [ROUNDS] * 16)] * THREADS


@triton.jit
def until_released(flags):
    tl.store(flags + 1, 1)
    trips = 0
    while tl.load(flags, volatile=True) == 0:
        trips += 1
    tl.store(flags + 2, trips)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("mode", [contextlib.nullcontext, piton.profile])
def test_a_child_that_is_forked_during_a_launch_can_launch(mode):
    kernel, older = triton.jit(shift), torch.ones(1 << 18, device="npu")
    kernel[(256,)](older, older, 1.0, len(older), 1024)  # This starts OpenMP's threads.

    def child():
        kernel[(256,)](older, older, 1.0, len(older), 1024)
        sys.exit(int((older + 1).sum() != 4 * len(older)))

    flags = torch.zeros(3, dtype=torch.int32, device="npu")
    seen = (ctypes.c_int32 * 3).from_address(flags.data_ptr())  # A tensor op would block.
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    with mode(), ThreadPoolExecutor(1) as pool:
        launch = pool.submit(until_released[(1,)], flags)
        while not seen[1] and not launch.done():
            threading.Event().wait(0.001)
        process.start()
        seen[0] = 1
        launch.result()
    process.join(60)
    process.kill()
    assert process.exitcode == 0
