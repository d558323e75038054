"""The import paths that the docs and examples of release 0.1.0 show. They must keep working."""

import pkgutil
import runpy
import subprocess
import sys

import pytest

import piton

RELEASED_NAMES = """
CapacityError CapacityWarning DeadlockError Error HostMemoryError InternalError InvalidInputError
KernelAssertionError Launch LimitError MemoryFault PartialTimeWarning Profile RaceError
SemanticsWarning ShortInputWarning StrayLoadWarning TimeLimitError TimeLimitWarning
UndefinedValueError UnsupportedError install profile
"""
RELEASED_PATHS = [
    *(f"piton.{name}" for name in RELEASED_NAMES.split()),
    "piton.Profile.load",
    "piton.Profile.save",
    "piton.Profile.to_dict",
    "piton.capture.Capture.load",
    "piton.capture.Capture.replay",
    "piton.hisa.DecodeState",
    "piton.hisa.PagedKeyCache",
    "piton.hisa.hisa_select",
    "piton.hisa.last_backend",
    "piton.report.model.by_module",
    "piton.report.summary.print_launch",
    "piton.tune.tune",
    "piton.units.size",
    "piton.validation.calibrate.main",  # Running it would refit the built-in chips.
    "piton.validation.resolution",
]


@pytest.mark.parametrize("path", RELEASED_PATHS)
def test_a_released_path_leads_to_a_function_or_a_class(path):
    assert callable(pkgutil.resolve_name(path))


def test_a_star_import_gives_the_released_names():
    namespace = {}
    exec("from piton import *", namespace)
    assert set(RELEASED_NAMES.split()) <= namespace.keys() & set(dir(piton))


@pytest.mark.filterwarnings("ignore:.*found in sys.modules:RuntimeWarning")
@pytest.mark.parametrize("module", ["piton", "piton.hisa"])
def test_a_released_module_runs_as_a_command(module, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [module, "--help"])
    with pytest.raises(SystemExit) as stop:
        runpy.run_module(module, run_name="__main__")
    assert not stop.value.code
    assert "usage:" in capsys.readouterr().out.lower()


def test_the_released_demo_runs_as_a_module():
    with piton.profile(detail="times") as recorded:
        runpy.run_module("piton.demos.add", run_name="__main__")
    assert {launch.kernel for launch in recorded.launches} == {"add"}


def test_importing_piton_needs_only_the_standard_library():
    """HISA is used on boards, where none of Piton's dependencies is installed."""
    script = (
        "import sys; before = set(sys.modules); import piton\n"
        "loaded = {name.partition('.')[0] for name in set(sys.modules) - before}\n"
        "print(sorted(loaded - sys.stdlib_module_names), 'piton._core' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed == "['piton'] False\n"
