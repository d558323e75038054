"""Copies, activations and broadcasts."""

import triton
import triton.language as tl

from piton.validation.kernels import Call, Tensor


@triton.jit
def _apply(x, F: tl.constexpr):
    if F == "scale":
        x = x * 3.14
    elif F == "relu":
        x = tl.maximum(x, 0.0)
    elif F == "leaky_relu":
        x = tl.maximum(x, x * 0.01)
    elif F == "tanh":
        x = tl.math.tanh(x)
    elif F == "gelu":
        x = 0.5 * x * (1.0 + tl.math.tanh(0.7978846 * (x + 0.044715 * (x * x * x))))
    elif F == "selu":
        x = (tl.where(x > 0, x, 0.0) + tl.where(x <= 0, (tl.exp(x) - 1) * 1.6732632, 0.0)) * 1.0507
    elif F == "hard_sigmoid":
        x = tl.minimum(tl.maximum((x + 3.0) / 6.0, 0.0), 1.0)
    elif F == "softsign":
        x = x / (1.0 + tl.abs(x))
    elif F == "elu":
        x = tl.where(x > 0, x, tl.exp2(x * 1.442695) - 1.0)
    elif F == "hard_tanh":
        x = tl.minimum(tl.maximum(x, -1.0), 1.0)
    else:
        tl.static_assert(F == "copy")
    return x


@triton.jit
def map_tile(x, y, n, F: tl.constexpr, TILE: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    tl.store(y + at, _apply(tl.load(x + at, at < n, other=0.0), F), at < n)


def tiles(f: str, n: int, tile: int, dtype: str = "float32") -> list[Call]:
    """Each program handles one tile."""
    x, y = Tensor(n, dtype), Tensor(n, dtype)
    return [Call(map_tile, triton.cdiv(n, tile), x, y, n, F=f, TILE=tile)]


@triton.jit
def map_span(x, y, n, F: tl.constexpr, SPAN: tl.constexpr, TILE: tl.constexpr):
    first = tl.program_id(0) * SPAN
    end = min(first + SPAN, n)
    for start in range(first, end, TILE):
        at = start + tl.arange(0, TILE)
        tl.store(y + at, _apply(tl.load(x + at, at < end, other=0.0), F), at < end)


def spans(
    f: str, n: int, span: int, tile: int, grid: int = 0, dtype: str = "float32", to: str = ""
) -> list[Call]:
    """Each program loops over the tiles of its span."""
    x, y = Tensor(n, dtype), Tensor(n, to or dtype)
    return [Call(map_span, grid or triton.cdiv(n, span), x, y, n, F=f, SPAN=span, TILE=tile)]


@triton.jit
def copy_span(x, y, SPAN: tl.constexpr, TILE: tl.constexpr):
    for start in range(0, SPAN, TILE):
        at = tl.program_id(0) * SPAN + start + tl.arange(0, TILE)
        tl.store(y + at, tl.load(x + at))


def copy(grid: int, span: int, tile: int) -> list[Call]:
    return [Call(copy_span, grid, Tensor(grid * span), Tensor(grid * span), SPAN=span, TILE=tile)]


@triton.jit
def add_tile(x, y, out, n, TILE: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    total = tl.load(x + at, at < n, other=0.0) + tl.load(y + at, at < n, other=0.0)
    tl.store(out + at, total, at < n)


def add(n: int, tile: int, dtype: str = "float32") -> list[Call]:
    return [
        Call(add_tile, triton.cdiv(n, tile), *(Tensor(n, dtype) for _ in range(3)), n, TILE=tile)
    ]


@triton.jit
def copy_then_iterate(x, x_out, y, y_out, n, m, BARRIER: tl.constexpr, TILE: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    tl.store(x_out + at, tl.load(x + at, at < n, other=0.0), at < n)
    if BARRIER:
        tl.debug_barrier()
    value = tl.load(y + at, at < m, other=0.0)
    for _ in range(512):
        value = value * 1.0001 + 0.0001
    tl.store(y_out + at, value, at < m)


def chain(n: int, barrier: int, m: int = 65536, tile: int = 2048) -> list[Call]:
    """This kernel is a long chain of dependent Vector instructions."""
    tensors = Tensor(n), Tensor(n), Tensor(m), Tensor(m)
    return [
        Call(copy_then_iterate, triton.cdiv(n, tile), *tensors, n, m, BARRIER=barrier, TILE=tile)
    ]


@triton.jit
def scale_each_row(
    scales, x, y, N: tl.constexpr, SHARE: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr
):
    first = tl.program_id(0) * SHARE
    end = min(first + SHARE, N)
    for left in range(0, N, COLS):
        for top in range(first, end, ROWS):
            rows, cols = top + tl.arange(0, ROWS), left + tl.arange(0, COLS)
            scale = tl.load(scales + rows, rows < end, other=0.0)
            at = rows[:, None] * N + cols[None, :]
            inside = (rows[:, None] < end) & (cols[None, :] < N)
            tl.store(y + at, scale[:, None] * tl.load(x + at, inside, other=0.0), inside)


def scale_rows(n: int, rows: int, cols: int, grid: int = 20) -> list[Call]:
    tensors = Tensor(n), Tensor(n * n), Tensor(n * n)
    return [
        Call(scale_each_row, grid, *tensors, N=n, SHARE=triton.cdiv(n, grid), ROWS=rows, COLS=cols)
    ]


@triton.jit
def combine_with_row(
    x, row, y, m, F: tl.constexpr, N: tl.constexpr, GRID: tl.constexpr, ROWS: tl.constexpr
):
    share = tl.cdiv(m, GRID)
    first = tl.program_id(0) * share
    end = min(first + share, m)
    cols = tl.arange(0, N)
    other = tl.load(row + cols)
    for top in range(first, end, ROWS):
        rows = top + tl.arange(0, ROWS)
        at = rows[:, None] * N + cols[None, :]
        inside = (rows < end)[:, None]
        value = tl.load(x + at, inside, other=0.0)
        tl.store(y + at, value / other if F == "div" else tl.maximum(value, other), inside)


def with_row(f: str, m: int, n: int, grid: int, rows: int, dtype: str = "float16") -> list[Call]:
    tensors = Tensor(m * n, dtype), Tensor(n, dtype), Tensor(m * n, dtype)
    return [Call(combine_with_row, grid, *tensors, m, F=f, N=n, GRID=grid, ROWS=rows)]


@triton.jit
def divide_by_long_row(
    x, row, y, m, n, x_pitch, y_pitch, GRID: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr
):
    share = tl.cdiv(m, GRID)
    first = tl.program_id(0) * share
    end = min(first + share, m)
    for top in range(first, end, ROWS):
        rows = top + tl.arange(0, ROWS)[:, None]
        for left in range(0, n, COLS):
            cols = left + tl.arange(0, COLS)
            divisor = tl.load(row + cols, cols < n, other=1.0)
            inside = (rows < end) & (cols[None, :] < n)
            value = tl.load(x + rows * x_pitch + cols[None, :], inside, other=0.0)
            tl.store(y + rows * y_pitch + cols[None, :], value / divisor[None, :], inside)


def divide(m: int, n: int, grid: int, rows: int, cols: int) -> list[Call]:
    args = Tensor(m * n), Tensor(n), Tensor(m * n), m, n, n, n
    return [Call(divide_by_long_row, grid, *args, GRID=grid, ROWS=rows, COLS=cols)]


@triton.jit
def _turn_heads(x, cos, sin, HEADS: tl.constexpr, HALF: tl.constexpr, STEP: tl.constexpr):
    for first in range(0, HEADS, STEP):
        heads = first + tl.arange(0, STEP)[:, None]
        at = x + heads * 2 * HALF + tl.arange(0, HALF)[None, :]
        inside = (heads < HEADS) & (tl.arange(0, HALF)[None, :] < HALF)
        low = tl.load(at, inside, other=0).to(tl.float32)
        high = tl.load(at + HALF, inside, other=0).to(tl.float32)
        tl.store(at, low * cos - high * sin, inside)
        tl.store(at + HALF, high * cos + low * sin, inside)


@triton.jit
def turn_tokens(
    q, k, angles, tokens, Q: tl.constexpr, K: tl.constexpr, HALF: tl.constexpr, STEP: tl.constexpr
):
    for token in range(tl.program_id(0), tokens, tl.num_programs(0)):
        at = angles + token * 2 * HALF + tl.arange(0, HALF)
        cos, sin = tl.load(at).to(tl.float32), tl.load(at + HALF).to(tl.float32)
        _turn_heads(q + token * Q * 2 * HALF, cos, sin, Q, HALF, STEP)
        _turn_heads(k + token * K * 2 * HALF, cos, sin, K, HALF, STEP)


def rope(head: int, step: int, q: int = 32, k: int = 16, tokens: int = 64) -> list[Call]:
    tensors = (Tensor(tokens * heads * head, "bfloat16") for heads in (q, k, 1))
    return [Call(turn_tokens, 40, *tensors, tokens, Q=q, K=k, HALF=head // 2, STEP=step)]
