"""torch.compile for `npu` tensors. Inductor lowers and fuses; this package writes the kernels.

    graph ─ decompositions ─ Inductor ─ fused loops ─ nest ─ vector, matmul ─ Triton source
                                                                 launch: tiling picks the blocks

Importing Inductor takes seconds, so `install` only waits for someone else to do it.
"""

from __future__ import annotations

import functools
import importlib.abc
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_INDUCTOR = "torch._inductor.compile_fx"


def _register_on_first_use(inductor: Any) -> None:
    stock = inductor.compile_fx

    @functools.wraps(stock)
    def compile_fx(*args: Any, **kwargs: Any) -> Any:
        if inductor.compile_fx is compile_fx:
            from piton.inductor import backend

            inductor.compile_fx = stock
            backend.register()
        return inductor.compile_fx(*args, **kwargs)

    inductor.compile_fx = compile_fx


class _AfterImport(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self._is_searching = False

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:  # type: ignore[override]
        if name != _INDUCTOR or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                execute(module)
                _register_on_first_use(module)

            spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec


@functools.cache
def install() -> None:
    if _INDUCTOR in sys.modules:
        _register_on_first_use(sys.modules[_INDUCTOR])
    else:
        sys.meta_path.insert(0, _AfterImport())
