import logging

import pytest
import torch


@pytest.fixture(autouse=True)
def _fresh_compiler(tmp_path_factory, monkeypatch):
    """Keeps a test from reusing a graph that another test, or an earlier run, compiled."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "inductor"))
    # pytest listens to loggers that do not propagate, and this one would then print every graph.
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "propagate", True)
    torch.compiler.reset()
