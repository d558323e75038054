"""This is the back end for Hopper GPUs. Its kernels are in src/hisa/cuda (docs/hisa/gpu.md)."""

from __future__ import annotations

from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch

from piton.hisa.cuda import launch, limits

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _untraced(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Hides a function that uses raw addresses from `torch.compile`, which cannot trace them.

    It calls `torch.compiler.disable` only while compiling, since that takes seconds to import
    Dynamo.
    """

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
