"""The pytest plugins of `suites.py`: one lists a file's cases, and the other runs some of them."""

import contextlib
import math
import random
import re
import resource
import signal
import time
import traceback
import warnings
from collections.abc import Callable, Collection, Generator, Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import pytest
import torch
from _pytest.runner import runtestprotocol
from _pytest.skipping import evaluate_skip_marks

import piton

Outcome = Literal["pass", "stray store", "fail", "too large", "skipped", "started"]

GRACE_SECONDS = 10  # One long PyTorch op ignores the timer. The process then ends this much later.


class Listed(msgspec.Struct):
    """A case that pytest has collected. In a file that it cannot import, each test is one case."""

    name: str  # pytest's node id
    size: int = 1
    is_skipped: bool = False

    @property
    def file(self) -> str:
        return self.name.partition("::")[0]

    @property
    def test(self) -> str:
        return self.name.partition("[")[0]


class Result(msgspec.Struct):
    name: str
    outcome: Outcome
    error: str = ""
    warnings: list[str] = []  # the classes of Piton's warnings
    seconds: float = 0
    settings: str = ""


class OutOfTime(BaseException):
    """A case has used up its CPU time. Tests do not catch this, since it is no `Exception`."""


def size_of(value: object) -> int:
    """Returns the product of the integers in a case's parameters."""
    if isinstance(value, list | tuple):
        return math.prod(map(size_of, value))
    return max(1, value) if type(value) is int else 1


def size_of_case(case: Any) -> int:
    return size_of(list(case.callspec.params.values())) if hasattr(case, "callspec") else 1


@contextlib.contextmanager
def cpu_limit(seconds: float) -> Iterator[None]:
    """Limits this process's CPU time, which leaves out the vendor's programs."""

    def stop(*_: object) -> None:
        raise OutOfTime

    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def seed_everything() -> None:
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


def causes_of(error: BaseException | None) -> list[BaseException]:
    chain: list[BaseException] = []
    while error is not None and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain


def describe(error: BaseException) -> str:
    # The text of an overflow would search for a size that fits.
    is_overflow = isinstance(error, piton.CapacityError)
    text = f"{error.kernel} needs {error.needed} B of {error.memory}" if is_overflow else str(error)
    # A bare `assert` has no text, so its line says what failed.
    text = " ".join((text or traceback.extract_tb(error.__traceback__)[-1].line or "").split())
    return f"{type(error).__name__}: {text if len(text) < 600 else f'{text[:300]} … {text[-300:]}'}"


def is_too_large(error: BaseException) -> bool:
    return isinstance(error, OutOfTime | MemoryError) or "can't allocate memory" in str(error)


class Lister:
    def __init__(self, file: Path, on_case: Callable[[Listed], None]) -> None:
        self._file, self._on_case = file, on_case

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            for test in re.findall(r"def (test_\w+)", self._file.read_text()) or ["import"]:
                self._on_case(Listed(f"{report.nodeid}::{test}", is_skipped=report.skipped))

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for item in session.items:
            size = min(size_of_case(item), 2**63)
            self._on_case(Listed(item.nodeid, size, evaluate_skip_marks(item) is not None))


class Runner:
    """Runs the named cases, and passes each result to `on_result`.

    A case first reports that it has started, in case it ends its process.
    """

    def __init__(
        self, names: Collection[str], seconds: float, on_result: Callable[[Result], None]
    ) -> None:
        self._names, self._seconds, self._on_result = set(names), seconds, on_result
        self._errors: list[BaseException] = []

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            error = report.longreprtext.strip().rpartition("\n")[2].removeprefix("E").strip()
            for name in self._names:
                self._on_result(Result(name, "fail", error))

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if item.nodeid in self._names]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None]:
        with cpu_limit(self._seconds):
            return (yield)

    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        if call.excinfo:
            self._errors += causes_of(call.excinfo.value)

    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        self._on_result(Result(item.nodeid, "started"))
        start = time.process_time()
        result = self._run(item, nextitem)
        if any(isinstance(error, piton.MemoryFault) for error in self._errors):
            piton.install(allow_stray_stores=True)
            again = self._run(item, nextitem)
            piton.install(allow_stray_stores=False)
            if again.outcome == "pass":
                again.outcome, again.error = "stray store", result.error
            result = again
        result.seconds = round(time.process_time() - start, 2)
        self._on_result(result)
        if result.outcome == "too large":  # It stopped anywhere, so the rest get a new process.
            item.session.shouldstop = True
        return True

    def _run(self, item: pytest.Item, nextitem: pytest.Item | None) -> Result:
        hard_limit = resource.getrlimit(resource.RLIMIT_CPU)[1]
        limit = math.ceil(time.process_time() + self._seconds + GRACE_SECONDS)
        resource.setrlimit(resource.RLIMIT_CPU, (limit, hard_limit))
        seed_everything()
        self._errors = []
        with warnings.catch_warnings(record=True) as caught:
            reports = runtestprotocol(item, log=False, nextitem=nextitem)
        kinds = {type(each.message).__name__ for each in caught if _is_pitons(each.message)}
        result = Result(item.nodeid, "pass", warnings=sorted(kinds))
        if too_large := list(filter(is_too_large, self._errors)):
            result.outcome, result.error = "too large", describe(too_large[0])
        elif failed := [report for report in reports if report.failed]:
            print(f"\n{item.nodeid}\n{failed[0].longreprtext}\n{failed[0].capstdout[-2000:]}")
            result.outcome = "fail"
            result.error = describe(self._errors[0]) if self._errors else failed[0].longreprtext
        elif any(report.skipped for report in reports):
            result.outcome, result.error = "skipped", describe(self._errors[0])
        return result


def _is_pitons(warning: object) -> bool:
    return isinstance(warning, piton.errors.PitonWarning)
