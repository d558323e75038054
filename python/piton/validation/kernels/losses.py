"""Loss functions.

Their measured times include PyTorch ops on a single number. Small kernels stand in for those.
"""

import triton
import triton.language as tl

from piton.validation.kernels import Call, Tensor


@triton.jit
def one_number(x, y, CLEARS: tl.constexpr):
    at = tl.arange(0, 8)
    tl.store(y + at, 0.0 if CLEARS else tl.load(x + at, at < 1) * 0.5, at < 1)


def _around(total: Tensor, call: Call, ops_after: int) -> list[Call]:
    after = [Call(one_number, 1, total, Tensor(1), CLEARS=False) for _ in range(ops_after)]
    return [Call(one_number, 1, total, total, CLEARS=True), call, *after]


@triton.jit
def sum_errors(
    x, y, total, F: tl.constexpr, N: tl.constexpr, START: tl.constexpr, SPAN: tl.constexpr,
    STEP: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    first = tl.program_id(0) * START
    part = 0.0
    for start in range(first, min(first + SPAN, N), STEP):
        at = start + tl.arange(0, TILE)
        guess, truth = tl.load(x + at, at < N, other=0.0), tl.load(y + at, at < N, other=0.0)
        error = guess - truth
        if F == "square":
            loss = error * error
        elif F == "huber":
            loss = tl.where(tl.abs(error) < 1.0, 0.5 * error * error, tl.abs(error) - 0.5)
        else:
            margin = 1.0 - guess * truth
            loss = tl.where(margin > 0.0, margin, 0.0)
        part += tl.sum(loss)
    tl.atomic_add(total, part)


def in_spans(f: str, n: int, span: int, tile: int, ops_after: int) -> list[Call]:
    total = Tensor(1)
    walk = {"START": span, "SPAN": span, "STEP": tile, "TILE": tile}
    call = Call(sum_errors, triton.cdiv(n, span), Tensor(n), Tensor(n), total, F=f, N=n, **walk)
    return _around(total, call, ops_after)


def interleaved(f: str, n: int, tile: int, ops_after: int, grid: int = 40) -> list[Call]:
    total = Tensor(1)
    walk = {"START": tile, "SPAN": n, "STEP": grid * tile, "TILE": tile}
    call = Call(sum_errors, grid, Tensor(n), Tensor(n), total, F=f, N=n, **walk)
    return _around(total, call, ops_after)


@triton.jit
def sum_cosines(
    x, y, total, M: tl.constexpr, N: tl.constexpr, SHARE: tl.constexpr, TILE: tl.constexpr
):
    first = tl.program_id(0) * SHARE
    part = 0.0
    for row in range(first, min(first + SHARE, M)):
        xy = 0.0
        xx = 0.0
        yy = 0.0
        for start in range(0, N, TILE):
            at = start + tl.arange(0, TILE)
            a = tl.load(x + row * N + at, at < N, other=0.0)
            b = tl.load(y + row * N + at, at < N, other=0.0)
            ab, aa, bb = a * b, a * a, b * b
            xy += tl.sum(ab, 0)
            xx += tl.sum(aa, 0)
            yy += tl.sum(bb, 0)
        part += 1.0 - xy / tl.maximum(tl.sqrt(xx) * tl.sqrt(yy), 1e-8)
    tl.atomic_add(total, part)


def cosine(m: int, n: int, tile: int, ops_after: int, grid: int = 40) -> list[Call]:
    tensors = Tensor(m * n), Tensor(m * n), Tensor(1)
    call = Call(sum_cosines, grid, *tensors, M=m, N=n, SHARE=triton.cdiv(m, grid), TILE=tile)
    return _around(tensors[2], call, ops_after)


@triton.jit
def triplet_margins(
    anchor, near, far, total, losses,
    M: tl.constexpr, N: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr,
):  # fmt: skip
    for top in range(tl.program_id(0) * ROWS, M, tl.num_programs(0) * ROWS):
        rows = top + tl.arange(0, ROWS)
        to_near, to_far = tl.zeros((ROWS,), tl.float32), tl.zeros((ROWS,), tl.float32)
        for left in range(0, N, COLS):
            cols = left + tl.arange(0, COLS)
            at = rows[:, None] * N + cols[None, :]
            inside = (rows < M)[:, None] & (cols < N)[None, :]
            a = tl.load(anchor + at, inside, other=0.0)
            b = tl.load(near + at, inside, other=0.0)
            c = tl.load(far + at, inside, other=0.0)
            ab, ac = a - b, a - c
            to_near += tl.sum(ab * ab, 1)
            to_far += tl.sum(ac * ac, 1)
        tl.store(losses + rows, tl.maximum(tl.sqrt(to_near) - tl.sqrt(to_far) + 1.0, 0.0), rows < M)
    if tl.program_id(0) == 0:
        part = 0.0
        for top in range(0, M, ROWS):
            rows = top + tl.arange(0, ROWS)
            part += tl.sum(tl.load(losses + rows, rows < M, other=0.0))
        tl.store(total, part / M)


def triplet(m: int, n: int, rows: int, cols: int) -> list[Call]:
    tensors = *(Tensor(m * n) for _ in range(3)), Tensor(1), Tensor(m)
    return [Call(triplet_margins, 20, *tensors, M=m, N=n, ROWS=rows, COLS=cols)]
