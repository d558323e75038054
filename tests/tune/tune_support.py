"""These helpers are shared by the tuner's tests."""

import torch

from piton.capture.watch import Watcher
from piton.tune import SearchSpec, Settings, tune


def captured(launch):
    watcher = Watcher()
    with watcher.watching():
        launch()
    (kept,) = watcher.kept.values()
    return kept.capture


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype).npu()


def zeros(*shape, dtype=torch.float32):
    return torch.zeros(shape, dtype=dtype).npu()


def ints(values):
    return torch.as_tensor(values).int().npu()


def tuned(launch, grid=None, journal=None, tolerance=None, **values):
    """Runs a search in which every config is checked."""
    settings = Settings(jobs=1, top=99, tolerance=tolerance)
    return tune(captured(launch), SearchSpec(values, grid), settings, journal=journal)
