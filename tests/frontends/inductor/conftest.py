import logging

import pytest
import torch


@pytest.fixture(autouse=True)
def _fresh_compiler(tmp_path_factory, monkeypatch):
    """No test finds another's graph, or one from an earlier run."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "inductor"))
    # pytest listens to loggers that do not propagate, and this one would then print every graph.
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "propagate", True)
    torch.compiler.reset()
