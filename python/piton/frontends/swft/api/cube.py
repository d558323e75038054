"""Implements `mmad`, SWFT's matrix product on the Cube."""

from __future__ import annotations

from piton.frontends.swft import trace
from piton.frontends.swft.api.checks import operand
from piton.frontends.swft.errors import rule_error
from piton.frontends.swft.tensor import Tensor

__all__ = ["mmad"]

_ACCUMULATOR_TYPES = {
    ("FP16", "FP16"): "FP32",
    ("INT8", "INT8"): "INT32",
    ("INT8", "UINT8"): "INT32",
    ("UINT8", "UINT8"): "INT32",
    ("INT4", "INT4"): "INT32",
}


def mmad(src0: Tensor, src1: Tensor, src2: Tensor | None = None) -> Tensor:
    """Returns `src0 @ src1 + src2`. Either factor may have more leading axes than the other."""
    a, b = operand("mmad", src0, scope="L0A"), operand("mmad", src1, scope="L0B")
    if (a.dtype, b.dtype) not in _ACCUMULATOR_TYPES:
        raise rule_error(
            "dtype",
            f"the Cube cannot multiply {a} by {b}",
            f"Use {', '.join(' x '.join(pair) for pair in _ACCUMULATOR_TYPES)}.",
        )
    dtype = _ACCUMULATOR_TYPES[a.dtype, b.dtype]
    accumulator = [] if src2 is None else [operand("mmad", src2, [dtype], scope="L0C")]
    for matrix in (a, b, *accumulator):
        if matrix.format != "NZ":
            raise rule_error(
                "format",
                f"mmad takes the NZ format, not {matrix}",
                "Convert it with nd_to_nz while it is in UB, or keep it as NZ in GM.",
            )
    longer = a if len(a.dims) >= len(b.dims) else b
    result = Tensor.derived(
        a,
        scope="L0C",
        dtype=dtype,
        shape=[*longer.extents[:-2], *a.extents[-2:-1], b.extents[-1]],
        multi_core=a.multi_core or b.multi_core,
    )
    batches = zip(reversed(a.dims[:-2]), reversed(b.dims[:-2]), strict=False)
    if (
        b.dims[-2:-1] != a.dims[-1:]
        or any(left != right for left, right in batches)
        or result.dims != (*longer.dims[:-2], *a.dims[-2:-1], b.dims[-1])
    ):
        raise rule_error(
            "shape",
            f"mmad cannot multiply {a} by {b}",
            "Give it [..., M, K] and [..., K, N]; the loads to L0A and L0B can transpose.",
        )
    if accumulator and accumulator[0].dims != result.dims:
        raise rule_error(
            "shape",
            f"mmad cannot add {result} to {accumulator[0]}",
            "Give the accumulator the product's shape and multi_core.",
        )
    trace.emit("mmad", *(each.use() for each in (result, a, b, *accumulator)))
    return result
