"""Implements the Bessel function I0 as Triton-Ascend does: by two series in the tile's type."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from numpy.polynomial import chebyshev


def _coefficients(function: Callable[[torch.Tensor], torch.Tensor], count: int) -> Any:
    """Returns the Chebyshev coefficients of `function` on [-1, 1], in `_clenshaw`'s order."""
    nodes = chebyshev.chebpts1(count)
    series = chebyshev.chebfit(nodes, function(torch.from_numpy(nodes)).numpy(), count - 1)
    return tl.constexpr((*series[:0:-1].tolist(), 2 * float(series[0])))


_UP_TO_8 = _coefficients(lambda t: torch.special.i0e(4 * (t + 1)), 30)
_BEYOND_8 = _coefficients(lambda t: torch.special.i0e(16 / (t + 1)) * (16 / (t + 1)).sqrt(), 25)


@triton.jit
def _clenshaw(twice_t: tl.tensor, series: tl.constexpr) -> tl.tensor:
    """Returns twice the sum of a Chebyshev series, by Clenshaw's recurrence."""
    before, last = tl.zeros_like(twice_t), tl.full(twice_t.shape, series[0], twice_t.dtype)
    for term in tl.static_range(1, len(series)):
        oldest, before = before, last
        last = twice_t * before - oldest + series[term]
    return last - oldest


@triton.jit
def cyl_bessel_i0(x: tl.tensor) -> tl.tensor:
    size = tl.abs(x if x.dtype == tl.float16 else x.to(tl.float32))
    half_exp = tl.exp(size) * 0.5
    near = half_exp * _clenshaw(size * 0.5 - 2.0, _UP_TO_8)
    far = half_exp * _clenshaw((32.0 / size).to(size.dtype) - 2.0, _BEYOND_8) / tl.sqrt(size)
    return tl.where(size <= 8.0, near, far).to(x.dtype)
