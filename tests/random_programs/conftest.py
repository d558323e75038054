import logging

import pytest


@pytest.fixture(autouse=True)
def _quiet_compiler(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "inductor"))
    # pytest listens to loggers that do not propagate, and this one would then print every graph.
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "propagate", True)
