"""These extensions raise when a kernel calls them. They exist so that modules can import them."""

from __future__ import annotations

import enum
from typing import Any, NoReturn, TypeVar

import triton.language as tl
from triton.language.core import builtin

from piton.errors import UnsupportedError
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


def _only_for_custom_ops(name: str) -> type:
    """Returns a class that describes a part of a custom op, and so cannot be used."""

    def fail(*args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(f"{name} describes a custom op, which calls the vendor's bitcode")

    makers = "get get_constant get_dim get_identity get_minor_identity get_permutation get_symbol"
    return type(name, (), dict.fromkeys(["__init__", *makers.split()], staticmethod(fail)))


class _HiFloat8(tl.dtype):
    """An 8-bit float of the Ascend 950's. It passes Triton's checks as one of Triton's own."""

    def __init__(self) -> None:
        super().__init__("fp8e4nv")
        self.name = "hif8"

    def is_floating(self) -> bool:
        return True

    is_fp8 = is_floating

    def to_ir(self, builder: Any) -> NoReturn:
        raise UnsupportedError("the type hifloat8 needs an Ascend 950")


hifloat8 = _HiFloat8()


class int64(int):  # noqa: N801
    """A number that a custom op takes as 64 bits."""

    type = tl.int64


custom, custom_semantic, sparse_gather_load_to_L1buffer = (  # noqa: N816
    _refused(name, "calls the vendor's bitcode")
    for name in ("custom", "custom_semantic", "sparse_gather_load_to_L1buffer")
)
copy, copy_from_ub_to_l1, debug_barrier, fixpipe, index_select = (
    _refused(name, "needs an Ascend 950")
    for name in ("copy", "copy_from_ub_to_l1", "debug_barrier", "fixpipe", "index_select")
)
SyncEventSlot = _only_for_custom_ops("SyncEventSlot")
AffineMap = affine_map = _only_for_custom_ops("affine_map")
AffineExpr = affine_expr = _only_for_custom_ops("affine_expr")
AffineDimExpr = affine_dim_expr = _only_for_custom_ops("affine_dim_expr")
AffineSymbolExpr = affine_symbol_expr = _only_for_custom_ops("affine_symbol_expr")
AffineConstantExpr = affine_constant_expr = _only_for_custom_ops("affine_constant_expr")
AffineBinaryOpExpr = affine_binary_op_expr = _only_for_custom_ops("affine_binary_op_expr")

AddressSpace = _choices("AddressSpace", "Zero GM L1 L0A L0B L0C UB SSBUF FixBUF BiasBUF")
CORE = _choices("CORE", "VECTOR CUBE CUBE_OR_VECTOR CUBE_AND_VECTOR")
DataLayout = _choices("DataLayout", "ND Fractal")
EVENT_ID = _choices("EVENT_ID", " ".join(f"EVENT_ID{number}" for number in range(8)))
FixpipeDMAMode = _choices("FixpipeDMAMode", "NZ2DN NZ2ND NZ2NZ")
FixpipeDualDstMode = _choices("FixpipeDualDstMode", "NO_DUAL COLUMN_SPLIT ROW_SPLIT")
FixpipePreQuantMode = _choices("FixpipePreQuantMode", "NO_QUANT F322BF16 F322F16 S322I8")
FixpipePreReluMode = _choices("FixpipePreReluMode", "LEAKY_RELU NO_RELU NORMAL_RELU P_RELU")
IteratorType = _choices(
    "IteratorType",
    """Parallel Broadcast Transpose Reduction Interleave Deinterleave Inverse Pad Concat Gather
    Cumulative Opaque""",
)
MODE = _choices("MODE", "SIMD SIMT MIX")
SYNC_HINT = _choices("SYNC_HINT", "WAIT SET INTERNAL")
SYNC_IN_VF = _choices(
    "SYNC_IN_VF",
    "VV_ALL VST_VLD VLD_VST VST_VST VS_ALL VST_LD VLD_ST VST_ST SV_ALL ST_VLD LD_VST ST_VST",
)
