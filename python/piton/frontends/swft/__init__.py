"""Implements SWFT, the kernel language of the Ascend 310P, under SWFT's own import paths.

See docs/how-to/swft.md.
"""

from __future__ import annotations

import functools
import importlib
import importlib.abc
import importlib.machinery
import sys
from types import ModuleType
from typing import Any

from piton.errors import UnsupportedError

_MODULES = ("swft", "swft.core", "swft.api", "swft.runtime")
_MINDSPORE = ("jit", "aot", "compile_ms_cell", "compile_ms_func")


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """An import hook that gives `swft.x` the public names of this package's module `x`."""

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name not in _MODULES:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=name == "swft")

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == "swft":
            vars(module).update(__getattr__=_attribute_of_package, __path__=[])
            return
        ours = vars(importlib.import_module(f"piton.frontends.{module.__name__}"))
        for name, value in ours.items():
            if not name.startswith("_") and not isinstance(value, ModuleType):
                setattr(module, name, value)


def _attribute_of_package(name: str) -> Any:
    if f"swft.{name}" in _MODULES:
        return importlib.import_module(f"swft.{name}")
    if name in _MINDSPORE:
        error = UnsupportedError(f"swft.{name} is the bridge to MindSpore, which Piton lacks")
        error.fix = "Use native_jit with NumPy arrays, or sub_kernel and exec_kernel."
        raise error
    raise AttributeError(f"module 'swft' has no attribute {name!r}")


@functools.cache
def install() -> None:
    finder = _Finder()
    sys.meta_path.insert(0, finder)
    # In a child process, importing `swft` is what installs Piton.
    if "swft" in sys.modules and not hasattr(sys.modules["swft"], "__path__"):
        finder.exec_module(sys.modules["swft"])
