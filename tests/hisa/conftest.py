"""Runs each test on every back end that this machine has.

PyTorch takes one accelerator, so on a GPU keep the `npu` device out:
    pytest --confcutdir tests/hisa tests/hisa
HISA_RANDOM_SHAPES=100 tries more shapes.
"""

import pytest
from hisa_support import SWITCHES, targets


@pytest.fixture(autouse=True)
def _no_switches(monkeypatch):
    for name in SWITCHES:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(params=targets(), ids=str)
def target(request, monkeypatch, _no_switches):
    for name, value in request.param.switches.items():
        monkeypatch.setenv(name, value)
    return request.param
