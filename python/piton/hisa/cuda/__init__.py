"""The back end for Hopper GPUs. docs/hisa/gpu.md describes its kernels, in src/hisa/cuda."""

from __future__ import annotations

from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch

from piton.hisa.cuda import launch, limits

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _untraced(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """`torch.compile` cannot trace addresses. Disabling it at once would import it, in seconds."""

    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        chosen = function
        if torch.compiler.is_compiling():
            chosen = torch.compiler.disable(function)  # type: ignore[no-untyped-call]
        return chosen(*args, **kwargs)

    return call


missing = _untraced(limits.missing)
refusal = _untraced(limits.refusal)
pool = _untraced(launch.pool)
select = _untraced(launch.select)
