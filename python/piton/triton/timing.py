"""Triton's timing helpers. Simulated time repeats exactly, so one timed call is enough."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import triton.testing

from piton import runtime
from piton.triton import private


def _time_ms(
    function: Callable[[], Any], *, cold: bool, grad_to_none: Sequence[Any] | None = None
) -> float:
    active = runtime.current()
    with active.timing():
        # The first call takes any autotuning, and warms L2. An autotuner's own trial needs neither.
        if not (active.in_trial and cold):
            function()
        for tensor in grad_to_none or ():
            tensor.grad = None
        if cold:
            active.device.flush_l2(by_writing=True)
        start = active.now()
        function()
        return active.elapsed_ms(start, active.now())


def do_bench(
    fn: Callable[[], Any],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Sequence[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """The simulated milliseconds of one call, from a cold L2."""
    return private.summarize_times(
        [_time_ms(fn, cold=True, grad_to_none=grad_to_none)], quantiles, return_mode
    )


def do_bench_npu(
    funcs: Callable[[], Any] | list[Callable[[], Any]],
    warmup: int = 5,
    active: int = 30,
    clear_l2_cache: bool = False,
    prof_dir: str | None = None,
    keep_res: bool = False,
) -> float | list[float]:
    """The simulated milliseconds of each function, with L2 as its previous call left it."""
    times = [
        _time_ms(function, cold=clear_l2_cache)
        for function in (funcs if isinstance(funcs, list) else [funcs])
    ]
    return times[0] if len(times) == 1 else times


def install() -> None:
    triton.testing.do_bench = do_bench
    private.around_autotune_trials(lambda: runtime.current().autotune_trial())
