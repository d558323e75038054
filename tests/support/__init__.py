"""What many tests need: one launch's record, and the hazard check."""

import contextlib
import inspect

import pytest

import piton
from piton import runtime
from piton.target import load_target

# This marks a test whose expected figures or faults are those of release 1.1, with which the public
# measurements were made.
at_release_1_1 = pytest.mark.usefixtures("release_1_1")


def line_of(kernel, text):
    lines, first = inspect.getsourcelines(kernel.fn)
    return first + next(number for number, line in enumerate(lines) if text in line)


@contextlib.contextmanager
def checking():
    piton.install(check=True)
    try:
        yield
    finally:
        piton.install(check=False)


def targeting(name):
    """Returns a context in which kernels compile for a target, such as "910B3@2.1"."""
    return runtime.current().settings_stack.override(target=load_target(name))


def profiled(launch, **settings):
    """Calls `launch`, and returns the record of the one kernel that it launches."""
    with piton.profile(**settings) as recorded:
        launch()
    (only,) = recorded.launches
    return only


@contextlib.contextmanager
def captured_launches():
    """Launches nothing, and collects (compiled program, grid, arguments) instead."""
    launches = []
    with runtime.current().collecting() as calls:
        yield launches
    launches += [(kernel.binary, grid, kernel.core_args(args)) for kernel, grid, args in calls]


def hazards_of(launch):
    """Returns the hazards in the launches of `launch`, as messages. It changes no tensor."""
    with captured_launches() as launches:
        launch()
    assert launches
    device = runtime.current().device
    return {hazard.message for each in launches for hazard in device.find_hazards(*each)}
