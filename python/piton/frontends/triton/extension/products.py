"""Implements Ascend's convolutions, and its dot of blocked matrices, with ordinary dots."""

from __future__ import annotations

import itertools
import math
from typing import Any

import triton.language as tl
from triton.language.core import builtin

from piton.compat.triton.front_end import unwrap
from piton.frontends.triton.extension.tiles import extract_slice, insert_slice, numbers

_BLOCK = 16  # the rows and columns in one block of a dot's result


def _per_axis(name: str, value: Any, axes: int) -> list[int]:
    value = 1 if unwrap(value) is None else unwrap(value)
    values = [value] * axes if isinstance(value, int) else numbers(value)
    if len(values) != axes or min(values) < 1:
        raise ValueError(f"{name} must be a positive integer, or {axes} of them")
    return values


def _paddings(padding: Any, reaches: list[int], strides: list[int]) -> list[tuple[int, int]]:
    """Returns the zeros before and after each axis. A reach is the span of the kernel, less 1."""
    padding, axes = unwrap(padding), len(reaches)
    if padding is None or (isinstance(padding, str) and padding == "valid"):
        padding = 0
    if isinstance(padding, str):
        if padding != "same":
            raise ValueError(f"padding string must be 'same' or 'valid', got '{padding}'")
        if max(strides) != 1:
            raise ValueError("padding='same' is only supported when stride=1")
        return [(reach // 2, reach - reach // 2) for reach in reaches]
    sizes = [padding] * axes if isinstance(padding, int) else numbers(padding)
    if len(sizes) not in (axes, 2 * axes) or min(sizes) < 0:
        raise ValueError("padding must have one size for each axis, or one for each side of each")
    if len(sizes) == axes:
        return [(size, size) for size in sizes]
    return list(zip(sizes[::2], sizes[1::2], strict=True))


def _convolve(
    axes: int,
    input: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    semantic: Any,
) -> Any:
    """Adds one batched dot for each tap of the kernel. A batch is one group of one sample."""
    if len(input.shape) not in (axes + 1, axes + 2) or len(weight.shape) != axes + 2:
        raise ValueError(
            f"conv{axes}d takes an input of {axes + 1} or {axes + 2} axes, and a weight of "
            f"{axes + 2}"
        )
    *samples, channels = numbers(input.shape)[:-axes]
    sizes = numbers(input.shape)[-axes:]
    filters, depth, *taps = numbers(weight.shape)
    groups, bias = 1 if unwrap(groups) is None else unwrap(groups), unwrap(bias)
    if groups * depth != channels or filters % groups:
        raise ValueError(
            f"{groups} groups do not suit {channels} channels and weight {weight.type}"
        )
    if bias is not None and numbers(bias.shape) != [filters]:
        raise ValueError(f"bias must have one element for each of the {filters} filters")
    strides, dilations = _per_axis("stride", stride, axes), _per_axis("dilation", dilation, axes)
    reaches = [step * (count - 1) for step, count in zip(dilations, taps, strict=True)]
    pads = _paddings(padding, reaches, strides)
    padded = [size + sum(pad) for size, pad in zip(sizes, pads, strict=True)]
    outputs = [(n - 1 - r) // s + 1 for n, r, s in zip(padded, reaches, strides, strict=True)]
    if min(outputs) < 1:
        raise ValueError("the kernel is larger than the padded input")
    semantic.note_unmodelled(f"conv{axes}d")
    semantic.note_for_vendor(emulated=f"conv{axes}d")

    def part(tile: Any, offsets: Any, extents: Any, steps: Any, shape: list[int]) -> Any:
        sliced = extract_slice(tile, offsets, extents, steps, _semantic=semantic)
        return semantic.reshape(sliced, shape, False)

    count, each = math.prod(samples), filters // groups
    batch, positions = count * groups, math.prod(outputs)
    image = semantic.reshape(input, [batch, depth, *sizes], False)
    if padded != sizes:
        zeros = semantic.full([batch, depth, *padded], 0, input.dtype)
        at = [0, 0, *(before for before, _ in pads)]
        image = insert_slice(zeros, image, at, image.shape, [], _semantic=semantic)
    total = None
    for tap in itertools.product(*map(range, taps)):
        at = [0, 0, *(index * step for index, step in zip(tap, dilations, strict=True))]
        window = part(
            image, at, [batch, depth, *outputs], [1, 1, *strides], [batch, depth, positions]
        )
        factors = part(weight, [0, 0, *tap], [filters, depth, *[1] * axes], [], [1, filters, depth])
        factors = semantic.broadcast_impl_shape(factors, [count, filters, depth])
        factors = semantic.reshape(factors, [batch, each, depth], False)
        total = semantic.dot(factors, window, total, "ieee", 0, tl.float32)
    result = semantic.reshape(total, [*samples, filters, *outputs], False)
    if bias is not None:
        per_filter = semantic.reshape(bias, [filters, *[1] * axes], False)
        result = semantic.add(result, semantic.cast(per_filter, result.dtype), False)
    return semantic.cast(result, input.dtype)


def _convolution(axes: int) -> Any:
    def convolve(
        input: Any,
        weight: Any,
        bias: Any = None,
        stride: Any = None,
        padding: Any = None,
        dilation: Any = None,
        groups: Any = None,
        _semantic: Any = None,
    ) -> Any:
        return _convolve(axes, input, weight, bias, stride, padding, dilation, groups, _semantic)

    convolve.__name__ = convolve.__qualname__ = f"conv{axes}d"
    return builtin(convolve)


conv1d, conv2d = _convolution(1), _convolution(2)


def _is_blocked(name: str, layout: Any) -> bool:
    if unwrap(layout) not in (None, "", "nd", "fractal"):
        raise ValueError(f"format_{name} must be 'fractal', 'nd' or '', not {unwrap(layout)!r}")
    return bool(unwrap(layout) == "fractal")


def _as_matrix(name: str, tile: Any, layout: Any, semantic: Any) -> Any:
    """Undoes the blocked layout: [columns of blocks, rows of blocks, rows, columns]."""
    if _is_blocked(name, layout) and len(tile.shape) == 4:
        across, down, rows, columns = numbers(tile.shape)
        by_rows = semantic.permute(tile, (1, 2, 0, 3))
        return semantic.reshape(by_rows, [down * rows, across * columns], False)
    if len(tile.shape) != 2:
        raise ValueError(f"{name} must have 2 axes, or 4 with format_{name}='fractal'")
    return tile


@builtin
def dot(
    a: Any,
    b: Any,
    c: Any = None,
    format_a: Any = "",
    format_b: Any = "",
    format_c: Any = "",
    format_d: Any = "",
    _semantic: Any = None,
) -> Any:
    """Returns `a @ b + c`, in fp32 or int32. The result's format is by default that of `c`."""
    _semantic.note_unmodelled("the extension dot")
    _semantic.note_for_vendor(emulated="the extension dot")
    a, b = _as_matrix("a", a, format_a, _semantic), _as_matrix("b", b, format_b, _semantic)
    start = None if unwrap(c) is None else _as_matrix("c", c, format_c, _semantic)
    product = tl.dot(a, b, start, _semantic=_semantic)
    if not _is_blocked("d", unwrap(format_d) or format_c):
        return product
    rows, columns = numbers(product.shape)
    blocks = _semantic.reshape(product, [rows // _BLOCK, _BLOCK, columns // _BLOCK, _BLOCK], False)
    return _semantic.permute(blocks, (2, 0, 1, 3))
