"""The pytest plugin of `vendor_suites.py`: draws the sample, and judges each case and kernel."""

import collections
import contextlib
import functools
import hashlib
import math
import random
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any, Literal
from unittest import mock

import msgspec
import pytest
import triton

import piton
from piton import runtime
from piton.frontends.triton.autotune import AutoTilingTuner
from piton.frontends.triton.vendor_program import compile_with_vendor
from piton.vendor import driver
from piton.vendor.source import Source
from suites_plugin import OutOfTime, cpu_limit, seed_everything, size_of_case

SLOWER = 10  # A case that has passed under `builtin` then gets this multiple of the time limit.

Verdict = Literal["not handed over", "refused", "overflows", "not imported", "imported"]


class Kernel(msgspec.Struct):
    """A function with its dtypes, constants and options, in one case."""

    name: str
    verdict: Verdict
    reason: str = ""  # why it is not imported, or how it makes the case fail
    fails: bool = False
    built_in_overflows: bool = False


class Case(msgspec.Struct):
    """One case of a test. Each error is empty if the case passes, or if that run is not made."""

    test: str
    builtin_error: str = ""
    auto_error: str = ""
    kernels: dict[str, Kernel] = {}
    seconds: float = 0


def draw(cases: list[Any], seed: str, count: int, most_size: int) -> list[Any]:
    """Draws from one test's cases that are small enough. If none is, it takes the smallest."""
    small = [case for case in cases if size_of_case(case) <= most_size]
    small = small or [min(cases, key=size_of_case)]
    random.Random(seed).shuffle(small)
    return small[:count]


def judge(source: Source) -> Kernel:
    try:
        driver.compile_kernel(source)
    except piton.CapacityError as error:
        return Kernel(source.name, "overflows", f"{error.needed} bytes of {error.memory}")
    except piton.RefusalError as error:
        return Kernel(source.name, "refused", error.reason)
    except piton.UnsupportedError as error:
        return Kernel(source.name, "not handed over", error.reason)
    except piton.ToolchainError as error:  # It hangs, or runs out of memory.
        return Kernel(source.name, "refused", error.reason)
    try:
        compile_with_vendor(source, None, math.inf)
    except piton.Error as error:
        return Kernel(source.name, "not imported", error.reason)
    return Kernel(source.name, "imported")


def error_of(test: Callable[[], None], seconds: float, **settings: Any) -> str:
    """Runs a case, on the same random numbers each time. Returns how it fails, if it does."""
    seed_everything()
    try:
        with runtime.current().settings_stack.override(**settings), cpu_limit(seconds):
            test()
    except piton.CapacityError:
        return "CapacityError"  # Its text would search for a size that fits.
    except (Exception, OutOfTime, SystemExit, pytest.fail.Exception, pytest.skip.Exception) as e:
        return f"{type(e).__name__}: {' '.join(str(e).split())[:400]}"
    return ""


@contextlib.contextmanager
def launching_imported(case: Case, only: Collection[str] | None = None) -> Iterator[None]:
    """Notes each kernel in `case`, and launches it under `vendor` if it is imported.

    The others stay with the built-in compiler, so that the case goes on to its later kernels.
    """
    run, active = triton.JITFunction.run, runtime.current()

    def choose_compiler(function: Any, *args: Any, warmup: bool, **keywords: Any) -> Any:
        compiler = active.settings.compiler
        if not warmup and not active.in_trial:
            built_in = run(function, *args, warmup=True, **keywords)
            source = built_in.vendor_source
            described = (source.ttir, sorted(source.options.items()), source.loop_over_grid)
            key = hashlib.sha256(repr(described).encode()).hexdigest()[:16]
            if key not in case.kernels:
                case.kernels[key] = judge(source)
                case.kernels[key].built_in_overflows = "overflow" in str(built_in.ignored)
            if case.kernels[key].verdict == "imported" and (only is None or key in only):
                compiler = "vendor"
        with active.settings_stack.override_in_thread(compiler=compiler):
            return run(function, *args, warmup=warmup, **keywords)

    with mock.patch.object(triton.JITFunction, "run", choose_compiler):
        yield


def judge_case(name: str, test: Callable[[], None], seconds: float) -> Case:
    run_built_in = functools.partial(error_of, test, compiler="builtin", allow_overflow=True)
    case = Case(name, builtin_error=run_built_in(seconds))
    if case.builtin_error:
        return case

    def error_with(only: Collection[str] | None) -> str:
        with launching_imported(case, only):
            return run_built_in(SLOWER * seconds)

    if error := error_with(None):
        error_with(())  # This finds the kernels that come after the failure.
        # The blame goes to each kernel that fails the case on its own, or else to all of them.
        imported = [key for key, kernel in case.kernels.items() if kernel.verdict == "imported"]
        alone = {key: error_with([key]) for key in imported} if len(imported) > 1 else {}
        blamed = {key: own for key, own in alone.items() if own} or dict.fromkeys(imported, error)
        for key, reason in blamed.items():
            case.kernels[key].fails, case.kernels[key].reason = True, reason
    with piton.profile(detail="times", compiler="auto"):
        case.auto_error = error_of(test, SLOWER * seconds)
    return case


class Sampler:
    """Runs `count` cases of each test function, and passes each result to `on_case`."""

    def __init__(
        self, seed: int, count: int, most_size: int, seconds: float, on_case: Callable[[Case], None]
    ) -> None:
        self._seed, self._count, self._most_size = seed, count, most_size
        self._seconds, self._on_case = seconds, on_case

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        tests = collections.defaultdict(list)
        for item in items:
            skips = (mark.args[0] is True for mark in item.iter_markers("skipif") if mark.args)
            if not (any(skips) or item.get_closest_marker("skip")):
                tests[f"{item.path.name}::{item.originalname}"].append(item)
        drawn = {
            item
            for name, cases in tests.items()
            for item in draw(cases, f"{self._seed} {name}", self._count, self._most_size)
        }
        items[:] = [item for item in items if item in drawn]
        for item in items:
            item.runtest = functools.partial(self._run, item.name, item.runtest)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._note_failure(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "setup":
            self._note_failure(report)

    def _note_failure(self, report: pytest.CollectReport | pytest.TestReport) -> None:
        if report.failed:
            self._on_case(Case(report.nodeid, report.longreprtext.strip().rpartition("\n")[2]))

    def _run(self, name: str, test: Callable[[], None]) -> None:
        prune, start = AutoTilingTuner.prune_configs, time.process_time()
        with mock.patch.object(AutoTilingTuner, "prune_configs", lambda *args: prune(*args)[:1]):
            case = judge_case(name, test, self._seconds)
        case.seconds = round(time.process_time() - start, 1)
        self._on_case(case)
