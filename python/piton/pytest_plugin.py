"""The `piton_profile` fixture. Until a test or an option asks for it, this changes nothing."""

from __future__ import annotations

import io
from collections.abc import Generator, Iterator
from typing import Any

import pytest

import piton

_PROFILE = pytest.StashKey[piton.Profile]()


def pytest_addoption(parser: pytest.Parser) -> None:
    about = "add the npu device, as this chip, before any test module is imported"
    parser.addoption("--piton-chip", metavar="C", help=about)
    parser.addini("piton_chip", about)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "piton(**settings): arguments of piton.profile, for the piton_profile fixture"
    )
    if chip := config.getoption("piton_chip") or config.getini("piton_chip"):
        try:
            piton.install(chip)
        except piton.Error as error:
            raise pytest.UsageError(f"piton: {error}") from None


@pytest.fixture
def piton_profile(request: pytest.FixtureRequest) -> Iterator[piton.Profile]:
    """The test's launches so far, with their totals: `cycles`, `duration_us`, `bytes`, `memory`."""
    settings: dict[str, Any] = {}
    for marker in reversed(list(request.node.iter_markers("piton"))):
        if marker.args:
            settings["chip"] = marker.args[0]
        settings.update(marker.kwargs)
    with piton.profile(**settings) as recorded:
        request.node.stash[_PROFILE] = recorded
        yield recorded


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Adds the profile's summary to a failed test's report, to show the cause of a slowdown."""
    report = yield
    if report.failed and _PROFILE in item.stash:
        from rich.console import Console

        from piton.report.summary import print_summary

        text = io.StringIO()
        print_summary(item.stash[_PROFILE], Console(file=text, width=100))
        report.sections.append(("Piton's profile", text.getvalue().strip()))
    return report
