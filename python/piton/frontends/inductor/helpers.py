"""Defines the Triton functions that generated kernels call, and the attention kernel."""

from __future__ import annotations

import triton
import triton.language as tl


@triton.jit
def multiply(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a * b


@triton.jit
def maximum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b, tl.PropagateNan.ALL)


@triton.jit
def minimum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b, tl.PropagateNan.ALL)


@triton.jit
def remainder(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Returns the remainder with the sign of `b`, as in Python."""
    rest = a % b
    return tl.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


@triton.jit
def _power_of_two(exponent: tl.tensor) -> tl.tensor:
    return ((exponent + 127) << 23).to(tl.float32, bitcast=True)


@triton.jit
def ldexp(x: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    """Multiplies by 2**exponent in three steps, since that factor alone may not fit fp32."""
    whole = tl.minimum(tl.maximum(exponent, -300.0), 300.0).to(tl.int32)
    third = _power_of_two(whole // 3)
    return x * _power_of_two(whole - whole // 3 * 2) * third * third


@triton.jit
def floor_divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    whole = a // b
    return tl.where((whole * b != a) & ((a < 0) != (b < 0)), whole - 1, whole)


@triton.jit
def floor_divide_floats(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Returns the floor of the exact quotient. `floor(a / b)` is too large if `a / b` rounds up."""
    rest = a % b
    whole = (a - rest) / b
    whole = tl.where((rest != 0) & ((rest < 0) != (b < 0)), whole - 1.0, whole)
    # The division can miss the integer by its rounding error.
    below = tl.floor(whole)
    whole = tl.where(whole - below > 0.5, below + 1.0, below)
    quotient = a / b
    return tl.where(b == 0, quotient, tl.where(whole == 0, quotient * 0.0, whole))


@triton.jit
def erfc(x: tl.tensor) -> tl.tensor:
    """Computes erfc from a least-squares fit of erfc(x) * exp(x * x).

    `1 - erf(x)` would be zero from x = 4 on.
    """
    t = 2.0 / (2.0 + tl.abs(x))
    fit = ((-0.060154162 * t + 0.28966266) * t - 0.49726608) * t + 0.2889996
    fit = (((fit * t - 0.0337215) * t + 0.20549174) * t + 0.24244757) * t + 0.282458
    tail = (fit * t + 0.28208214) * t * tl.exp(x * x * -1.0)
    return tl.where(x < 0, 2.0 - tail, tail)


@triton.jit
def random_integer(
    seed: tl.tensor, offset: tl.tensor, low: tl.tensor, high: tl.tensor
) -> tl.tensor:
    first, second, _, _ = tl.randint4x(seed, offset)
    bits = first.to(tl.uint64) | (second.to(tl.uint64) << 32)
    return (bits % (high - low).to(tl.uint64)).to(tl.int64) + low


@triton.jit
def _rows(
    tensor: tl.tensor, strides: tl.tuple, batch: tl.tensor, head: tl.tensor, rows: tl.tensor
) -> tl.tensor:
    """Returns the addresses of some rows of one head. As a DMA's strides, int64 costs nothing."""
    start = tensor + batch.to(tl.int64) * strides[0] + head.to(tl.int64) * strides[1]
    return start + rows.to(tl.int64) * strides[2]


@triton.jit(do_not_specialize=["batches", "queries", "keys"])
def attention(
    query: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    query_strides: tl.tuple,
    key_strides: tl.tuple,
    value_strides: tl.tuple,
    bias_strides: tl.tuple,
    out_strides: tl.tuple,
    batches: tl.tensor,
    heads: tl.tensor,
    heads_per_key: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    scale: tl.tensor,
    CAUSAL: tl.constexpr,
    WIDTH: tl.constexpr,
    VALUE_WIDTH: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    RAGGED: tl.constexpr,
) -> None:
    """Computes attention with an online softmax. Each strides tuple is (batch, head, row)."""
    d, e = tl.arange(0, WIDTH)[None, :], tl.arange(0, VALUE_WIDTH)[None, :]
    bands = tl.cdiv(queries, BLOCK_M)
    for tile in range(tl.program_id(0), batches * heads * bands, tl.num_programs(0)):
        # The longest causal bands come first, so each program gets both long and short ones.
        top = (bands - 1 - tile // (batches * heads)) * BLOCK_M
        batch, head = tile // heads % batches, tile % heads
        m = top + tl.arange(0, BLOCK_M)[:, None]
        q = tl.load(_rows(query, query_strides, batch, head, m) + d, m < queries, 0)
        key_head = head // heads_per_key
        # Starting at the lowest finite value gives zeros for a row with no key, as in PyTorch.
        running_max = tl.full((BLOCK_M, 1), -3.4028234663852886e38, tl.float32)
        running_sum = tl.zeros((BLOCK_M, 1), tl.float32)
        total = tl.zeros((BLOCK_M, VALUE_WIDTH), tl.float32)
        for left in range(0, min(top + BLOCK_M, keys) if CAUSAL else keys, BLOCK_N):
            n = left + tl.arange(0, BLOCK_N)
            k = tl.load(
                _rows(key, key_strides, batch, key_head, n[:, None]) + d, n[:, None] < keys, 0
            )
            scores = tl.dot(q, tl.trans(k)) * scale
            if bias is not None:
                row = _rows(bias, bias_strides, batch, head, m)
                scores += tl.load(row + n[None, :], (m < queries) & (n[None, :] < keys), 0)
            if CAUSAL:
                last = tl.minimum(m, keys - 1).to(tl.float32)
                scores = tl.where(n[None, :].to(tl.float32) <= last, scores, -float("inf"))
            elif RAGGED:
                scores += tl.where(n[None, :] < keys, 0.0, -float("inf"))
            new_max = maximum(running_max, tl.reduce(scores, 1, maximum, keep_dims=True))
            weights, rescale = tl.exp(scores - new_max), tl.exp(running_max - new_max)
            running_sum = running_sum * rescale + tl.sum(weights, 1, keep_dims=True)
            value_rows = _rows(value, value_strides, batch, key_head, n[:, None])
            v = tl.load(value_rows + e, n[:, None] < keys, 0)
            total = total * rescale + tl.dot(weights.to(v.dtype), v)
            running_max = new_max
        result = (total / tl.where(running_sum == 0, 1.0, running_sum)).to(out.dtype.element_ty)
        tl.store(_rows(out, out_strides, batch, head, m) + e, result, m < queries)
