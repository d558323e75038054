"""Gives a child process its parent's device. Python runs this file because it is on PYTHONPATH.

Importing PyTorch takes seconds, so nothing happens until the child itself imports what needs Piton.
"""

from __future__ import annotations

import importlib.abc
import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType
from typing import Any

_TRIGGERS = ("torch", "triton", "torch_npu", "swft")


class _InstallOnImport(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """An import hook that calls `piton.install()` right after the first trigger is imported."""

    def __init__(self) -> None:
        self._real: Any = None

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        # A child that is already installing, as `piton run` does, needs no help.
        if name not in _TRIGGERS or "piton.target" in sys.modules:
            return None
        is_stand_in = name in ("torch_npu", "swft")
        spec = None if is_stand_in else importlib.machinery.PathFinder.find_spec(name)
        self._real = spec and spec.loader
        spec = spec or importlib.machinery.ModuleSpec(name, None)
        spec.loader = self
        return spec

    def exec_module(self, module: ModuleType) -> None:
        sys.meta_path.remove(self)
        if self._real is not None and module.__spec__ is not None:
            module.__loader__ = module.__spec__.loader = self._real
            self._real.exec_module(module)
        if importlib.util.find_spec("piton") is not None:
            importlib.import_module("piton").install()


def _run_shadowed_sitecustomize() -> None:
    """Runs the `sitecustomize` that Python would have found without this one, if there is one."""
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if "PITON_INHERITED" in os.environ:
    sys.meta_path.insert(0, _InstallOnImport())
_run_shadowed_sitecustomize()
