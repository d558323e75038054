"""These are the benchmarks' kernels, written in the usual way with one program for each tile."""

import triton
import triton.language as tl


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    tl.store(out + at, tl.load(x + at, inside) + tl.load(y + at, inside), inside)


@triton.jit
def softmax(x, out, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.program_id(0) * n
    values = tl.load(x + row + at, at < n, other=-float("inf"))
    weights = tl.exp(values - tl.max(values, 0))
    tl.store(out + row + at, weights / tl.sum(weights, 0), at < n)


@triton.jit
def rms_norm(x, weight, out, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.program_id(0) * n
    values = tl.load(x + row + at, at < n, other=0.0)
    scale = tl.rsqrt(tl.sum(values * values, 0) / n + 1e-5)
    tl.store(out + row + at, values * scale * tl.load(weight + at, at < n), at < n)


@triton.jit
def layer_norm(x, weight, bias, out, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.program_id(0) * n
    values = tl.load(x + row + at, at < n, other=0.0)
    centred = tl.where(at < n, values - tl.sum(values, 0) / n, 0.0)
    normal = centred * tl.rsqrt(tl.sum(centred * centred, 0) / n + 1e-5)
    result = normal * tl.load(weight + at, at < n) + tl.load(bias + at, at < n)
    tl.store(out + row + at, result, at < n)


@triton.jit
def gather(table, rows, out, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.load(rows + tl.program_id(0))
    tl.store(out + tl.program_id(0) * n + at, tl.load(table + row * n + at, at < n), at < n)


@triton.jit
def matmul(a, b, c, n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    depth = tl.arange(0, BK)
    left = a + rows * n + depth[None, :]
    right = b + depth[:, None] * n + columns
    total = tl.zeros((BM, BN), tl.float32)
    for k in range(0, n, BK):
        a_tile = tl.load(left, (rows < n) & (depth[None, :] < n - k), other=0.0)
        b_tile = tl.load(right, (depth[:, None] < n - k) & (columns < n), other=0.0)
        total = tl.dot(a_tile, b_tile, total)
        left += BK
        right += BK * n
    tl.store(c + rows * n + columns, total.to(tl.float16), (rows < n) & (columns < n))


@triton.jit
def attention(q, k, v, out, n, scale, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    head = tl.program_id(0) * n * D + tl.arange(0, D)[None, :]
    rows = tl.program_id(1) * BM + tl.arange(0, BM)[:, None]
    queries = tl.load(q + head + rows * D)
    running_max = tl.full((BM,), -float("inf"), tl.float32)
    running_sum = tl.zeros((BM,), tl.float32)
    mixed = tl.zeros((BM, D), tl.float32)
    for start in range(0, n, BN):
        at = head + (start + tl.arange(0, BN)[:, None]) * D
        scores = tl.dot(queries, tl.trans(tl.load(k + at))) * scale
        new_max = tl.maximum(running_max, tl.max(scores, 1))
        weights = tl.exp(scores - new_max[:, None])
        rescale = tl.exp(running_max - new_max)
        running_sum = running_sum * rescale + tl.sum(weights, 1)
        mixed = tl.dot(weights.to(tl.float16), tl.load(v + at), mixed * rescale[:, None])
        running_max = new_max
    tl.store(out + head + rows * D, (mixed / running_sum[:, None]).to(tl.float16))


@triton.jit
def interleave(x, y, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + 2 * at, tl.load(x + at))
    tl.store(out + 2 * at + 1, tl.load(y + at))


@triton.jit
def scatter(x, indices, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + tl.load(indices + at), tl.load(x + at))


@triton.jit
def negate_one(x, out):
    tl.store(out + tl.program_id(0), -tl.load(x + tl.program_id(0)))
