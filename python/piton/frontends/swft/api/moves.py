"""Implements SWFT's operations that move, slice, split and concatenate tensors.

Piton handles alignment itself, so the `no_autopad` arguments have no effect.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from piton.frontends.swft import trace
from piton.frontends.swft.api.checks import axis_of, constant_extent, operand
from piton.frontends.swft.errors import rule_error, unsupported
from piton.frontends.swft.extents import Extent, extents_of, integer
from piton.frontends.swft.scalar import Scalar, as_scalar
from piton.frontends.swft.tensor import Tensor, require_same, require_tensor

__all__ = [
    "concat",
    "concat_to_gm",
    "concat_to_l1",
    "insert_to_gm",
    "move_scalar_to_ub",
    "move_to_gm",
    "move_to_l0A",
    "move_to_l0B",
    "move_to_l0C",
    "move_to_l1",
    "move_to_scalar",
    "move_to_ub",
    "pad_to_ub",
    "slice",
    "slice_to_l0A",
    "slice_to_l0B",
    "slice_to_l1",
    "slice_to_ub",
    "split_to_l0A",
    "split_to_l0B",
    "split_to_l1",
    "split_to_ub",
]

Indices = Sequence[Extent]


def _box(op: str, tensor: Tensor, begin: Indices, sizes: Indices) -> Tensor:
    rank = len(require_tensor(op, tensor).extents)
    if any(not isinstance(each, list | tuple) or len(each) != rank for each in (begin, sizes)):
        raise rule_error(
            "shape",
            f"{op} of {tensor} has begin={begin!r} and slicesize={sizes!r}",
            f"Give two lists, each with {rank} {'entry' if rank == 1 else 'entries'}.",
        )
    return tensor.box([integer(start) for start in begin], extents_of(sizes))


def _to_l0(source: Tensor, scope: str, transpose: bool) -> Tensor:
    rank = len(source.extents)
    if source.dtype == "INT4" and bool(transpose) != (scope == "L0B"):
        raise unsupported(
            "the Cube needs INT4 packed along K",
            "Load A as [M, K], and B as [N, K] with the transposing load.",
        )
    if source.mem_type == "GM":
        source = source.moved_to("L1")
    if transpose and source.mem_type == "L1" and rank > 1:
        source = source.permuted([*range(rank - 2), rank - 1, rank - 2])
    return source.moved_to(scope)


def _move_to_l0(scope: str, src: Tensor, transpose: bool, load3d: bool) -> Tensor:
    if load3d:
        raise unsupported(
            "load3d is not built, since SWFT does not say how it pads or orders its columns",
            "Lay the patches out in UB with slice_to_ub and concat.",
        )
    return _to_l0(require_tensor(f"move_to_l0{scope[-1]}", src), scope, transpose)


def move_to_ub(
    src: Tensor, dtype: str | None = None, relu: bool = False, no_autopad: bool = False
) -> Tensor:
    """Copies a tensor to UB. Only a copy from L0C can convert the dtype or apply ReLU."""
    source = require_tensor("move_to_ub", src)
    if relu and source.mem_type != "L0C":
        raise rule_error(
            "scope", f"relu applies on the way from L0C, not to {source}", "Use vrelu."
        )
    narrows = (source.mem_type, source.dtype, dtype) == ("L0C", "FP32", "FP16")
    if dtype not in (None, source.dtype) and not narrows:
        raise rule_error(
            "dtype",
            f"move_to_ub converts only FP32 in L0C to FP16, not {source} to {dtype}",
            "Move it as it is, and use vconv.",
        )
    return source.moved_to("UB", dtype, bool(relu))


def move_to_l1(src: Tensor, no_autopad: bool = False) -> Tensor:
    return require_tensor("move_to_l1", src).moved_to("L1")


def move_to_l0A(  # noqa: N802
    src: Tensor, Transpose: bool = False, load3d: bool = False, k_w: int = 0, k_h: int = 0
) -> Tensor:
    return _move_to_l0("L0A", src, Transpose, load3d)


def move_to_l0B(  # noqa: N802
    src: Tensor, Transpose: bool = False, load3d: bool = False, k_w: int = 0, k_h: int = 0
) -> Tensor:
    return _move_to_l0("L0B", src, Transpose, load3d)


def move_to_l0C(src: Tensor, out_shape: Indices, multi_core: bool = True) -> Tensor:  # noqa: N802
    """Returns an accumulator in which every row is the bias `src`."""
    bias = operand("move_to_l0C", src, ("FP16", "FP32", "INT32"))
    dtype = "INT32" if bias.dtype == "INT32" else "FP32"
    result = Tensor.derived(
        bias, scope="L0C", dtype=dtype, shape=out_shape, format="NZ", multi_core=multi_core
    )
    if not bias.size == bias.dims[-1] == result.dims[-1]:
        raise rule_error(
            "shape",
            f"{bias} is not one row of {result}",
            f"Give a bias of shape [{result.dims[-1]}].",
        )
    result.load(bias)
    return result


def move_to_gm(src: Tensor, no_autopad: bool = False) -> Tensor:
    """Copies a tensor to scratch GM that is private to the block."""
    source = operand("move_to_gm", src)
    result = Tensor("GM", source.dtype, source.bounds, source.format, source.multi_core)
    result.load(source)
    return result


def move_to_scalar(src: Tensor) -> Scalar:
    return require_tensor("move_to_scalar", src).element()


def move_scalar_to_ub(src_s: Scalar | float, src_ub: Tensor, index: Extent) -> Tensor:
    """Sets one element of a tensor in UB, in place."""
    tensor = operand("move_scalar_to_ub", src_ub)
    value = as_scalar(src_s, tensor.dtype)
    if value.dtype != tensor.dtype:
        raise rule_error(
            "dtype",
            f"a Scalar of {value.dtype} cannot be put into {tensor}",
            f'Convert it with .astype("{tensor.dtype}").',
        )
    if tensor.fractal_columns:
        raise unsupported(f"{tensor} does not lie by rows", "Convert it with nz_to_nd first.")
    tensor.flat().box([integer(index)], [1]).fill(value.use())
    return tensor


def slice(src: Tensor, begin: Indices, slicesize: Indices) -> Tensor:
    """Returns a view of part of a GM tensor."""
    return _box("slice", operand("slice", src, scope="GM"), begin, slicesize)


def slice_to_ub(
    src: Tensor, begin: Indices, slicesize: Indices, no_autopad: bool = False
) -> Tensor:
    return _box("slice_to_ub", src, begin, slicesize).moved_to("UB")


def slice_to_l1(src: Tensor, begin: Indices, slicesize: Indices) -> Tensor:
    return _box("slice_to_l1", src, begin, slicesize).moved_to("L1")


def slice_to_l0A(  # noqa: N802
    src: Tensor, begin: Indices, slicesize: Indices, transpose: bool = False
) -> Tensor:
    return _to_l0(_box("slice_to_l0A", src, begin, slicesize), "L0A", transpose)


def slice_to_l0B(  # noqa: N802
    src: Tensor, begin: Indices, slicesize: Indices, transpose: bool = False
) -> Tensor:
    return _to_l0(_box("slice_to_l0B", src, begin, slicesize), "L0B", transpose)


def _along(tensor: Tensor, axis: int, start: int, size: int) -> Tensor:
    starts: list[Extent] = [0] * len(tensor.extents)
    sizes = list(tensor.extents)
    starts[axis], sizes[axis] = start, size
    return tensor.box(starts, extents_of(sizes))


def _pieces(op: str, src: Tensor, ends: Sequence[int], split_axis: int) -> list[Tensor]:
    """Splits a tensor into views. `ends` holds where the pieces end, not their lengths."""
    axis = axis_of(op, require_tensor(op, src), split_axis)
    is_list = isinstance(ends, list | tuple)
    bounds = [0, *(int(integer(end)) for end in ends)] if is_list else [0, 0]
    if bounds != sorted(set(bounds)) or bounds[-1] > constant_extent(op, src, axis):
        raise rule_error(
            "shape",
            f"{ends!r} does not cut axis {axis} of {src}",
            "Give the end of each piece, in rising order, and not its length.",
        )
    return [_along(src, axis, start, end - start) for start, end in itertools.pairwise(bounds)]


def split_to_ub(
    src: Tensor,
    split_size: Sequence[int],
    split_axis: int,
    relu: bool = False,
    no_autopad: bool = False,
) -> list[Tensor]:
    """Splits a tensor into UB. As in SWFT, `relu` has no effect."""
    return [piece.moved_to("UB") for piece in _pieces("split_to_ub", src, split_size, split_axis)]


def split_to_l1(src: Tensor, split_size: Sequence[int], split_axis: int) -> list[Tensor]:
    return [piece.moved_to("L1") for piece in _pieces("split_to_l1", src, split_size, split_axis)]


def split_to_l0A(  # noqa: N802
    src: Tensor, split_size: Sequence[int], split_axis: int, transpose: bool = False
) -> list[Tensor]:
    pieces = _pieces("split_to_l0A", src, split_size, split_axis)
    return [_to_l0(piece, "L0A", transpose) for piece in pieces]


def split_to_l0B(  # noqa: N802
    src: Tensor, split_size: Sequence[int], split_axis: int, transpose: bool = False
) -> list[Tensor]:
    pieces = _pieces("split_to_l0B", src, split_size, split_axis)
    return [_to_l0(piece, "L0B", transpose) for piece in pieces]


def check_store(op: str, dst: Tensor, src: Tensor) -> None:
    operand(op, dst, scope="GM")
    operand(op, src)
    require_same("dtype", op, dst, src)
    require_same("format", op, dst, src)
    if dst.multi_core != src.multi_core:
        raise rule_error("shape", f"{op} has {dst} and {src}", "Give both the same multi_core.")


def insert_to_gm(
    dst: Tensor, src: Tensor, begin: Indices, slicesize: Indices, no_autopad: bool = False
) -> Tensor:
    """Stores into a slice of `dst` the leading part of `src`, or all of it reshaped."""
    check_store("insert_to_gm", dst, src)
    target = _box("insert_to_gm", dst, begin, slicesize)
    sizes = target.extents
    is_static = all(isinstance(n, int) for n in sizes)
    if len(sizes) == len(src.extents) and all(
        isinstance(size, Scalar) or size <= bound
        for size, bound in zip(sizes, src.bounds, strict=True)
    ):
        kept = [
            n if isinstance(n, int) else bound for n, bound in zip(sizes, src.bounds, strict=True)
        ]
        source = src.box([0] * len(kept), kept)
    elif is_static and math.prod(target.bounds) == math.prod(src.bounds):
        source = src.reinterpreted(shape=sizes)
    else:
        raise rule_error(
            "shape",
            f"{src} cannot fill a slice {target}",
            "Make slicesize the source's shape, or smaller along some axes.",
        )
    target.write(source)
    return dst


def pad_to_ub(src: Tensor, shape: Indices) -> Tensor:
    """Copies a tensor to UB, and pads it with rows of zeros."""
    source = require_tensor("pad_to_ub", src)
    source = source if source.mem_type == "UB" else source.moved_to("UB")
    result = Tensor.derived(source, shape=shape)
    old, new = source.bounds, result.bounds
    if len(old) != len(new) or old[-1] != new[-1] or any(map(int.__gt__, old, new)):
        raise rule_error(
            "shape",
            f"{source} cannot be padded to {list(new)}",
            "Keep the rank and the last extent, and let the others grow.",
        )
    result.fill(trace.Value(source.dtype, constant=0))
    result.box([0] * len(old), old).write(source)
    return result


def _concat_shape(op: str, parts: Any, concat_axis: int) -> tuple[int, list[int]]:
    """Validates a concatenation, and returns its axis and the shape of its result."""
    if not isinstance(parts, list | tuple) or not parts:
        raise rule_error("argument", f"{op} takes a list of tensors", f"Write {op}([a, b], axis).")
    first = require_tensor(op, parts[0])
    axis = axis_of(op, first, concat_axis)
    for part in parts:
        require_same("dtype", op, first, require_tensor(op, part))
        require_same("format", op, first, part)
        others = [each.dims[:axis] + each.dims[axis + 1 :] for each in (first, part)]
        if len(part.dims) != len(first.dims) or others[0] != others[1]:
            raise rule_error(
                "shape",
                f"{op} cannot join {first} and {part} along axis {axis}",
                "Give them the same extents on every other axis.",
            )
    shape = list(first.bounds)
    shape[axis] = sum(constant_extent(op, part, axis) for part in parts)
    return axis, shape


def _fill_with(whole: Tensor, parts: Sequence[Tensor], axis: int) -> Tensor:
    start = 0
    for part in parts:
        _along(whole, axis, start, part.bounds[axis]).load(part)
        start += part.bounds[axis]
    return whole


def _concat(op: str, parts: Sequence[Tensor], concat_axis: int, scope: str) -> Tensor:
    axis, shape = _concat_shape(op, parts, concat_axis)
    result = Tensor.derived(parts[0], scope=scope, shape=shape)
    trace.emit("declare", result.use())
    return _fill_with(result, parts, axis)


def concat(src_lst: Sequence[Tensor], concat_axis: int) -> Tensor:
    return _concat("concat", src_lst, concat_axis, "UB")


def concat_to_l1(src_lst: Sequence[Tensor], concat_axis: int) -> Tensor:
    return _concat("concat_to_l1", src_lst, concat_axis, "L1")


def concat_to_gm(dst: Tensor, src_lst: Sequence[Tensor], concat_axis: int) -> Tensor:
    axis, shape = _concat_shape("concat_to_gm", src_lst, concat_axis)
    for part in src_lst:
        check_store("concat_to_gm", dst, part)
    if list(dst.bounds) != shape:
        raise rule_error(
            "shape", f"the parts make {shape}, not {dst}", "Pass a slice of that shape."
        )
    return _fill_with(dst, src_lst, axis)
