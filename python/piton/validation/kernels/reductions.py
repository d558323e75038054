"""Reductions along and across rows, pooling and scans."""

import triton
import triton.language as tl

from piton.validation.kernels import Call, Tensor
from piton.validation.kernels.elementwise import map_tile


@triton.jit
def fold_rows(x, y, pitch, m, n, F: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr):
    NEUTRAL: tl.constexpr = 0.0 if F == "sum" else float("inf") if F == "min" else -float("inf")
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    kept = tl.full((ROWS, COLS), NEUTRAL, tl.float32)
    for left in range(0, n, COLS):
        cols = left + tl.arange(0, COLS)
        inside = (rows < m)[:, None] & (cols < n)[None, :]
        value = tl.load(x + rows[:, None] * pitch + cols[None, :], inside, other=NEUTRAL)
        if F == "sum":
            kept += value
        else:
            kept = tl.minimum(value, kept) if F == "min" else tl.maximum(value, kept)
    folded = tl.sum(kept, 1) if F == "sum" else tl.min(kept, 1) if F == "min" else tl.max(kept, 1)
    tl.store(y + rows, folded, rows < m)


def along_rows(f: str, m: int, n: int, rows: int, cols: int) -> list[Call]:
    args = Tensor(m * n), Tensor(m), n, m, n
    return [Call(fold_rows, triton.cdiv(m, rows), *args, F=f, ROWS=rows, COLS=cols)]


@triton.jit
def least_of_tile(x, y, n, TILE: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    tl.atomic_min(y, tl.min(tl.load(x + at, at < n, other=float("inf"))))


def minimum(n: int, tile: int) -> list[Call]:
    return [Call(least_of_tile, triton.cdiv(n, tile), Tensor(n), Tensor(1), n, TILE=tile)]


@triton.jit
def mean_rows(x, y, pitch, m, n, SHARE: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr):
    for top in range(0, SHARE, ROWS):
        rows = tl.program_id(0) * SHARE + top + tl.arange(0, ROWS)
        total = tl.zeros((ROWS,), tl.float32)
        for left in range(0, n, COLS):
            cols = left + tl.arange(0, COLS)
            inside = (rows < m)[:, None] & (cols < n)[None, :]
            total += tl.sum(
                tl.load(x + rows[:, None] * pitch + cols[None, :], inside, other=0.0), 1
            )
        tl.store(y + rows, total / n, rows < m)


def mean(m: int, n: int, share: int, rows: int, cols: int) -> list[Call]:
    args = Tensor(m * n), Tensor(m), n, m, n
    return [Call(mean_rows, triton.cdiv(m, share), *args, SHARE=share, ROWS=rows, COLS=cols)]


@triton.jit
def _times(a, b):
    return a * b


@triton.jit
def multiply_columns(x, y, pitch, m, n, ROWS: tl.constexpr, COLS: tl.constexpr):
    cols = tl.program_id(0) * COLS + tl.arange(0, COLS)
    kept = tl.full((ROWS, COLS), 1.0, tl.float32)
    for top in range(0, m, ROWS):
        rows = top + tl.arange(0, ROWS)
        inside = (rows < m)[:, None] & (cols < n)[None, :]
        kept *= tl.load(x + rows[:, None] * pitch + cols[None, :], inside, other=1.0)
    tl.store(y + cols, tl.reduce(kept, 0, _times), cols < n)


def product(m: int, n: int, rows: int, cols: int) -> list[Call]:
    args = Tensor(m * n), Tensor(n), n, m, n
    return [Call(multiply_columns, triton.cdiv(n, cols), *args, ROWS=rows, COLS=cols)]


@triton.jit
def fold_columns(
    x, y, F: tl.constexpr, M: tl.constexpr, N: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr
):
    NEUTRAL: tl.constexpr = 1.0 if F == "product" else -float("inf")
    cols = tl.program_id(1) * COLS + tl.arange(0, COLS)
    kept = tl.full((COLS,), NEUTRAL, tl.float32)
    for top in range(0, M, ROWS):
        rows = top + tl.arange(0, ROWS)
        at = tl.program_id(0) * M * N + rows[:, None] * N + cols[None, :]
        value = tl.load(x + at, (rows < M)[:, None] & (cols < N)[None, :], other=NEUTRAL)
        if F == "product":
            part = tl.full((COLS,), 1.0, tl.float32)
            for row in range(ROWS):
                if top + row < M:
                    part *= tl.extract_slice(value, (row, 0), (1, COLS), (1, 1)).reshape(COLS)
            kept *= part
        else:
            kept = tl.maximum(kept, tl.max(value, 0))
    tl.store(y + tl.program_id(0) * N + cols, kept, cols < N)


def across_rows(f: str, batch: int, m: int, n: int, rows: int, cols: int) -> list[Call]:
    x, y = Tensor(batch * m * n), Tensor(batch * n)
    return [
        Call(fold_columns, (batch, triton.cdiv(n, cols)), x, y, F=f, M=m, N=n, ROWS=rows, COLS=cols)
    ]


@triton.jit
def argmin_columns(x, y, BATCH: tl.constexpr, M: tl.constexpr, N: tl.constexpr, COLS: tl.constexpr):
    strips = tl.cdiv(N, COLS)
    for task in range(tl.program_id(0), BATCH * strips, tl.num_programs(0)):
        batch, cols = task // strips, task % strips * COLS + tl.arange(0, COLS)
        least = tl.full((COLS,), float("inf"), tl.float32)
        where = tl.zeros((COLS,), tl.int32)
        for row in range(M):
            value = tl.load(x + (batch * M + row) * N + cols, cols < N, other=float("inf"))
            is_less = value < least
            least = tl.where(is_less, value, least)
            where = tl.where(is_less, tl.full((COLS,), row, tl.int32), where)
        tl.store(y + batch * N + cols, where, cols < N)


def argmin(batch: int, m: int, n: int, grid: int, cols: int) -> list[Call]:
    x, y = Tensor(batch * m * n), Tensor(batch * n, "int32")
    return [Call(argmin_columns, grid, x, y, BATCH=batch, M=m, N=n, COLS=cols)]


@triton.jit
def gated_gradients(
    x, w, g, wx, wg, sums, m, n, x_pitch, w_pitch, g_pitch, wx_pitch, wg_pitch,
    SHARE: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr,
):  # fmt: skip
    for top in range(0, SHARE, ROWS):
        rows = tl.program_id(0) * SHARE + top + tl.arange(0, ROWS)
        total = tl.zeros((ROWS,), tl.float32)
        for left in range(0, n, COLS):
            row, col = rows[:, None], left + tl.arange(0, COLS)[None, :]
            inside = (row < m) & (col < n)
            value = tl.load(x + row * x_pitch + col, inside, other=0.0)
            weight = tl.load(w + row * w_pitch + col, inside, other=0.0)
            gradient = tl.load(g + row * g_pitch + col, inside, other=0.0)
            weighted, passed = value * weight, weight * gradient
            tl.store(wx + row * wx_pitch + col, weighted, inside)
            tl.store(wg + row * wg_pitch + col, passed, inside)
            total += tl.sum(value * gradient, 1)
        tl.store(sums + rows, total, rows < m)


def gated_backward(m: int, n: int, share: int, rows: int, cols: int) -> list[Call]:
    args = *(Tensor(m * n) for _ in range(5)), Tensor(m), m, *[n] * 6
    return [Call(gated_gradients, triton.cdiv(m, share), *args, SHARE=share, ROWS=rows, COLS=cols)]


@triton.jit
def average_windows(
    x, y, LINES: tl.constexpr, PER_IMAGE: tl.constexpr, IMAGE: tl.constexpr, WIDTH: tl.constexpr,
    HIGH: tl.constexpr, WIDE: tl.constexpr, STEP: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    OUT: tl.constexpr = (WIDTH - WIDE) // STEP + 1
    at = tl.arange(0, TILE)
    for line in range(tl.program_id(0), LINES, tl.num_programs(0)):
        corner = x + line // PER_IMAGE * IMAGE + line % PER_IMAGE * STEP * WIDTH
        total = tl.zeros((TILE,), tl.float32)
        for row in range(HIGH):
            windows = tl.make_block_ptr(
                corner + row * WIDTH, (OUT, WIDE), (STEP, 1), (0, 0), (TILE, WIDE), (1, 0)
            )
            total += tl.sum(tl.load(windows, boundary_check=(0,)), 1)
        tl.store(y + line * OUT + at, total * (1.0 / (HIGH * WIDE)), at < OUT)


def pool(
    images: int, height: int, width: int, high: int, wide: int, step: int, tile: int, pad: int = 0
) -> list[Call]:
    """With `pad`, a copy stands in for the padding that the measured time includes."""
    size, lines = height * (width + 2 * pad), (height - high) // step + 1
    x, y = Tensor(images * size), Tensor(images * lines * tile)
    n = images * height * width
    padding = (
        [Call(map_tile, triton.cdiv(n, 2048), Tensor(n), x, n, F="copy", TILE=2048)] if pad else []
    )
    shape = {"LINES": images * lines, "PER_IMAGE": lines, "IMAGE": size, "WIDTH": width + 2 * pad}
    return [
        *padding,
        Call(average_windows, 40, x, y, **shape, HIGH=high, WIDE=wide, STEP=step, TILE=tile),
    ]


@triton.jit
def scan_rows(x, y, M: tl.constexpr, N: tl.constexpr, REVERSE: tl.constexpr, TILE: tl.constexpr):
    at = tl.arange(0, TILE)
    for row in range(tl.program_id(0), M, tl.num_programs(0)):
        sums = tl.cumsum(tl.load(x + row * N + at, at < N, other=0.0), 0, reverse=REVERSE)
        tl.store(y + row * N + at, sums + 0.0 if REVERSE else sums, at < N)


def cumsum(m: int, n: int, tile: int, reverse: int = 0) -> list[Call]:
    x, y = Tensor(m * n), Tensor(m * n)
    return [Call(scan_rows, 40, x, y, M=m, N=n, REVERSE=bool(reverse), TILE=tile)]
