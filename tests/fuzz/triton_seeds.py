"""Small kernels that between them use most ops. tests/cpp/runtime checks their values."""

import triton
import triton.language as tl
import triton.language.extra.cann.extension as al
from torch import float16, float32, int32


@triton.jit
def square(SIDE: tl.constexpr):
    return tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)[None, :]


@triton.jit
def vector(x, y, out, n):
    at = tl.program_id(0) * 50 + tl.arange(0, 50)
    tl.store(out + at, 2 * tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)


@triton.jit
def product(a, b, out, steps):
    rows = tl.program_id(0) * 16
    left = tl.make_block_ptr(
        a, (rows + 16, steps * 16), (steps * 16, 1), (rows, 0), (16, 16), (1, 0)
    )
    total = tl.zeros((16, 16), tl.float32)
    for step in range(steps):
        right = tl.load(b + step * 256 + square(16))
        total = tl.dot(tl.load(left, boundary_check=(0, 1)), right, total)
        left = tl.advance(left, (0, 16))
    tl.store(out + rows * 16 + square(16), total)


@triton.jit
def mixed(a, b, out, steps):
    left = tl.load(a + tl.program_id(0) * 256 + square(16))
    total = tl.zeros((16, 16), tl.float32)
    for step in range(steps):
        right = tl.load(b + step * 256 + square(16))
        scores = tl.dot(left, tl.trans(right))
        total += tl.dot((scores - tl.max(scores, 1)[:, None]).to(tl.float16), right)
    tl.store(out + tl.program_id(0) * 256 + square(16), total)


@triton.jit
def atomics(keys, counts, lock, total):
    tl.atomic_add(counts + tl.load(keys + tl.program_id(0) * 8 + tl.arange(0, 8)), 1)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(total, tl.load(total) + tl.program_id(0))
    tl.atomic_xchg(lock, 0)


@triton.jit
def halve_and_add(a, b):
    return a * 0.5 + b


@triton.jit
def reductions(x, out, best):
    tile = tl.load(x + square(8))
    tl.store(best + tl.arange(0, 8), tl.argmax(tile, 1))
    tl.store(out + square(8), tl.cumsum(tile, 0) + tl.associative_scan(tile, 1, halve_and_add))
    tl.store(out + 64, tl.reduce(tl.exp(tl.sum(tile, 0)), 0, halve_and_add))


@triton.jit
def rearranging(x, index, out, n):
    at = tl.arange(0, 8)
    picks = tl.load(index + at)
    if n == 0:
        return
    row = tl.gather(tl.load(x + at, at % 3 < n, other=1), picks, 0)
    even, odd = tl.split(tl.reshape(tl.join(row, tl.load(x + picks)), (8, 2)))
    part = al.extract_slice(tl.where(even < odd, even, odd), (n,), (2,), (2,))
    row = al.insert_slice(al.sort(row), part, (1,), (2,), (1,))
    tl.store(out + at * n, row + al.get_element(row, (n,)), picks >= 0)
    tl.store(index + 8 + at, tl.histogram(picks, 8))


@triton.jit
def signals(x, out, n):
    described = tl.make_tensor_descriptor(x, (16, 16), (16, 1), (16, 16))
    tile = described.load((0, 0))
    tl.store(out + square(16), tl.dot(tile, tile))
    al.sync_block_set("cube", "vector", 0)
    al.sync_block_wait("cube", "vector", 0)
    al.sync_block_all("all_vector", 1)
    tl.device_print("n", n + al.sub_vec_id())
    described.atomic_add((n, 0), tl.clamp(tile, 0, 1).to(tl.float16))


@triton.jit
def careless(x, out, n):
    at = tl.arange(0, 8)
    tl.store(out + tl.program_id(0) * n, tl.sum(tl.load(x + at, at < n)))


# Each seed has its kernel, its arguments, and a comment that sets the fuzz target's options.
SEEDS = {
    "vector": (vector, (float32, float32, float32, 3), "looped"),
    "product": (product, (float16, float16, float32, 3), ""),
    "mixed": (mixed, (float16, float16, float32, 3), "pipelined"),
    "atomics": (atomics, (int32, int32, int32, int32), "checked"),
    "reductions": (reductions, (float32, float32, int32), ""),
    "rearranging": (rearranging, (float32, int32, float32, 3), "checked"),
    "signals": (signals, (float16, float32, 3), ""),
    "careless": (careless, (float32, float32, 3), "checked"),
}
