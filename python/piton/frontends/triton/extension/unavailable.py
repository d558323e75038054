"""These extensions raise when a kernel calls them. They exist so that modules can import them."""

from __future__ import annotations

import enum
from typing import Any, NoReturn, TypeVar

from triton.language.core import builtin

from piton.frontends.triton.extension.cores import refuse

_Class = TypeVar("_Class", bound=type)


def _refused(name: str, why: str) -> Any:
    def call(*args: Any, _semantic: Any = None, **kwargs: Any) -> NoReturn:
        refuse(f"the extension {name}, which {why},", _semantic)

    call.__name__ = call.__qualname__ = name
    return builtin(call)


class _Choices(enum.Enum):
    __triton_builtin__ = True


def _choices(name: str, members: str) -> Any:
    return _Choices(name, members)  # type: ignore[call-arg]


def register_custom_op(op: _Class) -> _Class:
    return op


custom = _refused("custom", "calls the vendor's bitcode")
copy, copy_from_ub_to_l1, debug_barrier, fixpipe, index_select = (
    _refused(name, "needs an Ascend 950")
    for name in ("copy", "copy_from_ub_to_l1", "debug_barrier", "fixpipe", "index_select")
)
CORE = _choices("CORE", "VECTOR CUBE CUBE_OR_VECTOR CUBE_AND_VECTOR")
MODE = _choices("MODE", "SIMD SIMT MIX")
FixpipeDMAMode = _choices("FixpipeDMAMode", "NZ2DN NZ2ND NZ2NZ")
FixpipeDualDstMode = _choices("FixpipeDualDstMode", "NO_DUAL COLUMN_SPLIT ROW_SPLIT")
