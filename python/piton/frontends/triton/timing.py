"""Replaces Triton's timing helpers. Simulated time is exact, so one timed call is enough."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

from piton import runtime
from piton.compat.triton import jit, namespaces


def _time_ms(
    function: Callable[[], Any],
    flush: Literal["by writing", "by reading"] | None,
    grad_to_none: Sequence[Any] | None = None,
) -> float:
    """Times one call. A flush by writing leaves dirty lines in L2, which misses write back."""
    active = runtime.current()
    with active.clock.running():
        # The first call does any autotuning, and warms L2. An autotuner's own trial needs neither.
        if not (active.in_trial and flush):
            function()
        for tensor in grad_to_none or ():
            tensor.grad = None
        if flush:
            active.device.flush_l2(by_writing=flush == "by writing")
        start = active.clock.now()
        function()
        return active.elapsed_ms(start, active.clock.now())


def do_bench(
    fn: Callable[[], Any],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Sequence[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """Returns the simulated milliseconds of one call, from a cold L2."""
    return jit.summarize_times([_time_ms(fn, "by writing", grad_to_none)], quantiles, return_mode)


def do_bench_npu(
    funcs: Callable[[], Any] | list[Callable[[], Any]],
    warmup: int = 5,
    active: int = 30,
    clear_l2_cache: bool = False,
    prof_dir: str | None = None,
    keep_res: bool = False,
    target_kernel_name: str | None = None,
) -> float | list[float]:
    """Returns the simulated milliseconds of each function, with L2 as its previous call left it.

    With `clear_l2_cache` L2 is empty, since Triton-Ascend flushes it by summing a buffer.
    """
    times = [
        _time_ms(function, "by reading" if clear_l2_cache else None)
        for function in (funcs if isinstance(funcs, list) else [funcs])
    ]
    return times[0] if len(times) == 1 else times


def install() -> None:
    namespaces.replace_benchmarks(do_bench, do_bench_npu)
    jit.around_autotune_trials(lambda: runtime.current().autotune_trial())
