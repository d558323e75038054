import pytest
import torch

from piton import _core
from values import harness


def pytest_make_parametrize_id(val):
    return str(val).removeprefix("torch.") if isinstance(val, torch.dtype) else None


@pytest.fixture
def at_each_simd_level(monkeypatch):
    """Yields a function that calls its argument once per SIMD level, and lists the results."""

    def run(compute):
        results = []
        for level in _core.simd_levels():
            monkeypatch.setenv("PITON_SIMD", level)
            harness.forget_compiled_kernels()
            results.append(compute())
        return results

    yield run
    harness.forget_compiled_kernels()
