"""Decomposes convolutions and their gradients into padding, views and matrix products.

With channels last and the padded image flattened, each tap of the filter reads the image starting
at a fixed shift. So the Cube loads its operand straight from the image, and no im2col matrix is
written. The price is that it also computes positions in the padding, which a view then drops.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from piton.frontends.inductor import products

Sizes = Sequence[int]

_FEW_CHANNELS = 16  # less than one step of the Cube along K


def _per_axis(values: Sizes, rank: int) -> list[int]:
    numbers = [int(value) for value in values]
    return numbers * rank if len(numbers) == 1 else numbers


def _padded(x: Tensor, margins: Sequence[tuple[int, int]]) -> Tensor:
    """Pads the last axes by (before, after) margins. A negative margin crops."""
    return pad(x, [side for margin in reversed(margins) for side in margin])


def _cropped(x: Tensor, sizes: Sizes) -> Tensor:
    """Crops the axes that follow the channels to `sizes`."""
    return x[(slice(None), slice(None), *(slice(size) for size in sizes))]


def _receptive_fields(weight: Tensor, dilation: Sizes) -> list[int]:
    """Returns the extent of the dilated filter along each spatial axis."""
    return [(size - 1) * gap + 1 for size, gap in zip(weight.shape[2:], dilation, strict=True)]


def _patches(x: Tensor, weight: Tensor, stride: Sizes, dilation: Sizes) -> Tensor:
    """Returns a view of the input as [batch, channels, *positions, *taps]."""
    for axis, field in enumerate(_receptive_fields(weight, dilation)):
        x = x.unfold(2 + axis, field, stride[axis])[..., :: dilation[axis]]
    return x


def _depthwise(x: Tensor, weight: Tensor, stride: Sizes, dilation: Sizes) -> Tensor:
    """Convolves on Vector, since one input channel per filter would leave the Cube nearly idle."""
    rank = len(stride)
    filters = weight.float().reshape(x.shape[1], -1, *[1] * rank, *weight.shape[2:])
    terms = _patches(x.float(), weight, stride, dilation).unsqueeze(2) * filters
    return terms.sum(list(range(-rank, 0))).flatten(1, 2).to(x.dtype)


def _on_cube(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    margins: Sequence[tuple[int, int]],
    stride: Sizes,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    """Computes a convolution as one `shifted_product` on the padded, channels-last image."""
    (batch, channels, *sizes), taps, rank = x.shape, list(map(int, weight.shape[2:])), len(stride)
    fields = _receptive_fields(weight, dilation)
    outs = [(sizes[i] + sum(margins[i]) - fields[i]) // stride[i] + 1 for i in range(rank)]
    # Each axis is split into `stride` phases, so that adjacent outputs stay one row apart.
    spans = [outs[i] + (fields[i] - 1) // stride[i] for i in range(rank)]
    image = _padded(
        x, [(margins[i][0], spans[i] * stride[i] - sizes[i] - margins[i][0]) for i in range(rank)]
    )
    image = image.movedim(1, -1).reshape(
        batch, *itertools.chain(*zip(spans, stride, strict=True)), channels
    )
    image = image.permute(*range(2, 2 * rank, 2), 0, *range(1, 2 * rank, 2), -2, -1)
    phases, positions, step = (
        math.prod(stride[:-1]),
        batch * math.prod(spans),
        stride[-1] * channels,
    )
    pitches = [math.prod(spans[i + 1 :]) for i in range(rank)]

    def shift(tap: Sizes) -> int:
        tap_positions = [divmod(tap[i] * dilation[i], stride[i]) for i in range(rank)]
        row = sum(index * pitch for (index, _), pitch in zip(tap_positions, pitches, strict=True))
        phase = sum(tap_positions[i][1] * math.prod(stride[i + 1 : -1]) for i in range(rank - 1))
        return (phase * positions + row) * step + tap_positions[-1][1] * channels

    if groups == 1 and dilation[-1] == 1 and channels < _FEW_CHANNELS:
        taps[-1] = 1  # a row of taps is then one contiguous run of memory
    shifts = [shift(tap) for tap in itertools.product(*map(range, taps))]
    filters = weight.movedim(1, -1).reshape(groups, weight.shape[0] // groups, len(shifts), -1)
    # In this order, the filter needs only a plain transpose, and no DMA has very short rows.
    filters = filters.permute(3, 2, 0, 1)
    unused = sum((spans[i] - outs[i]) * pitches[i] for i in range(rank))
    image = image.reshape(phases, positions, step)
    result: Tensor = products.shifted_product(image, filters, bias, shifts, positions - unused)
    return _cropped(result.view(batch, *spans, -1).movedim(-1, 1), outs)


def _correlate(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    margins: Sequence[tuple[int, int]],
    stride: Sizes,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    """Computes a forward convolution as a depthwise sum, a plain product or a shifted product."""
    if groups > 1 and weight.shape[1] == 1:
        result = _depthwise(_padded(x, margins), weight, stride, dilation)
        return result if bias is None else result + bias.view(-1, *[1] * len(stride))
    if groups == 1 and all(size == 1 for size in weight.shape[2:]):
        points = _padded(x, margins).movedim(1, -1)
        points = points[(slice(None), *(slice(None, None, step) for step in stride))]
        rows = points.reshape(1, -1, x.shape[1])
        product: Tensor = products.product(rows, weight.flatten(1).t()[None], bias, x.dtype)
        return product.view(*points.shape[:-1], -1).movedim(-1, 1)
    return _on_cube(x, weight, bias, margins, stride, dilation, groups)


def _transposed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    crops: Sequence[tuple[int, int]],
    stride: Sizes,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    """Convolves the zero-dilated input with the mirrored filter. `crops` trims the result."""
    for axis, step in enumerate(stride, 2):
        if step > 1:
            spread = _padded(x.movedim(axis, -1).unsqueeze(-1), [(0, step - 1)])
            x = spread.flatten(-2).movedim(-1, axis)
    filters = torch.unflatten(weight, 0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    margins = [
        (field - 1 - before, field - step - after)
        for field, step, (before, after) in zip(
            _receptive_fields(weight, dilation), stride, crops, strict=True
        )
    ]
    mirrored = filters.flip(list(range(2, weight.dim())))
    return _correlate(x, mirrored, bias, margins, [1] * len(stride), dilation, groups)


def _filter_gradient(
    x: Tensor, gradient: Tensor, weight: Tensor, stride: Sizes, dilation: Sizes, groups: int
) -> Tensor:
    """Returns the gradient of the filter. `x` must already be padded."""

    def by_group(tensor: Tensor) -> Tensor:
        return torch.unflatten(tensor, 1, (groups, -1)).movedim(2, -1).movedim(1, 0)

    patches = by_group(_cropped(_patches(x, weight, stride, dilation), gradient.shape[2:]))
    rows = by_group(gradient).flatten(1, -2)
    result: Tensor = products.product(
        rows.mT, patches.reshape(groups, rows.shape[1], -1), None, x.dtype
    )
    return result.view(weight.shape[0], *weight.shape[2:], -1).movedim(-1, 1)


def _is_for_cube(x: Tensor, weight: Tensor) -> bool:
    is_float = x.dtype.is_floating_point and x.dtype in products.CUBE_DTYPES
    return is_float and x.dtype == weight.dtype and x.numel() > 0 and weight.numel() > 0


def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Any:
    if not _is_for_cube(x, weight):
        return NotImplemented
    stride, padding, dilation, extra = (
        _per_axis(values, x.dim() - 2) for values in (stride, padding, dilation, output_padding)
    )
    if transposed:
        crops = [(side, side - more) for side, more in zip(padding, extra, strict=True)]
        return _transposed(x, weight, bias, crops, stride, dilation, int(groups)).contiguous()
    margins = [(side, side) for side in padding]
    return _correlate(x, weight, bias, margins, stride, dilation, int(groups)).contiguous()


def convolution_backward(
    gradient: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_sizes: Sizes | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    wanted: Sequence[bool],
) -> Any:
    if not _is_for_cube(x, weight):
        return NotImplemented
    rank, groups = x.dim() - 2, int(groups)
    stride, padding, dilation = (_per_axis(values, rank) for values in (stride, padding, dilation))
    margins = [(side, side) for side in padding]

    def of_input() -> Tensor:
        if transposed:
            uncropped = _correlate(gradient, weight, None, margins, stride, dilation, groups)
            return _cropped(uncropped, x.shape[2:])
        fields = _receptive_fields(weight, dilation)
        full = [(gradient.shape[2 + i] - 1) * stride[i] + fields[i] for i in range(rank)]
        crops = [(padding[i], full[i] - padding[i] - x.shape[2 + i]) for i in range(rank)]
        return _transposed(gradient, weight, None, crops, stride, dilation, groups)

    def of_filter() -> Tensor:
        wide, narrow = (gradient, x) if transposed else (x, gradient)
        return _filter_gradient(_padded(wide, margins), narrow, weight, stride, dilation, groups)

    def of_bias() -> Tensor:
        return gradient.sum([0, *range(2, 2 + rank)])

    parts = zip(wanted, (of_input, of_filter, of_bias), strict=True)
    return tuple(part().contiguous() if is_wanted else None for is_wanted, part in parts)
