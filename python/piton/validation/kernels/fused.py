"""Kernels that nobody has timed. They test memory planning against the real compiler."""

import triton
import triton.language as tl

from piton.validation.kernels import Call, Tensor


@triton.jit
def mix_pair(x, y, out, n, F: tl.constexpr, TILE: tl.constexpr):
    for start in range(0, n, TILE):
        at = start + tl.arange(0, TILE)
        a, b = tl.load(x + at, at < n, other=0), tl.load(y + at, at < n, other=0)
        if F == "swiglu":
            wide = a.to(tl.float32)
            a = wide * tl.sigmoid(wide) * b
        elif F == "chain":
            a = (a * b + a) * b
        elif F == "erf":
            a = 0.5 * a * (1.0 + tl.erf(a * 0.7071)) * b
        elif F == "dropout":
            a = tl.where(b > 0.1, a / 0.9, 0.0)
        elif F == "rotate":
            a = a * tl.cos(b)
        else:
            a = tl.cumsum(a * b, 0)
        tl.store(out + at, a, at < n)


def pairs(f: str, tile: int, dtype: str = "float32") -> list[Call]:
    return [Call(mix_pair, 1, *(Tensor(tile, dtype) for _ in range(3)), tile, F=f, TILE=tile)]


@triton.jit
def on_rows(x, gain, y, m, n, F: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr):
    cols = tl.arange(0, COLS)[None, :]
    for top in range(0, m, ROWS):
        rows = top + tl.arange(0, ROWS)[:, None]
        inside = (rows < m) & (cols < n)
        value = tl.load(x + rows * n + cols, inside, other=0.0).to(tl.float32)
        if F == "softmax":
            weight = tl.exp(value - tl.max(value, 1)[:, None])
            tl.store(y + rows * n + cols, weight / tl.sum(weight, 1)[:, None], inside)
        elif F == "rms":
            scale = tl.rsqrt(tl.sum(value * value, 1) / n + 1e-6)[:, None]
            tl.store(y + rows * n + cols, value * scale * tl.load(gain + cols), inside)
        else:
            at = tl.arange(0, COLS)[:, None] * m + top + tl.arange(0, ROWS)[None, :]
            tl.store(y + at, tl.trans(value))


def by_rows(f: str, rows: int, cols: int, dtype: str = "float32") -> list[Call]:
    tensors = (Tensor(size, dtype) for size in (rows * cols, cols, rows * cols))
    return [Call(on_rows, 1, *tensors, rows, cols, F=f, ROWS=rows, COLS=cols)]


@triton.jit
def attend(q, k, v, out, n, ROWS: tl.constexpr, KEYS: tl.constexpr, D: tl.constexpr):
    dims = tl.arange(0, D)[None, :]
    at = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]) * D + dims
    query = tl.load(q + at)
    peak = tl.full((ROWS,), -float("inf"), tl.float32)
    total = tl.zeros((ROWS,), tl.float32)
    result = tl.zeros((ROWS, D), tl.float32)
    for start in range(0, n, KEYS):
        keys = (start + tl.arange(0, KEYS)[:, None]) * D + dims
        scores = tl.dot(query, tl.trans(tl.load(k + keys))) * 0.125
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        total = total * decay + tl.sum(weights, 1)
        result = result * decay[:, None] + tl.dot(weights.to(tl.float16), tl.load(v + keys))
        peak = higher
    tl.store(out + at, result / total[:, None])


def attention(rows: int, keys: int, d: int) -> list[Call]:
    tensors = (Tensor(max(rows, keys) * d, "float16") for _ in range(4))
    return [Call(attend, 1, *tensors, keys, ROWS=rows, KEYS=keys, D=d)]
