"""Tests that the equivalence check passes right configs, whatever order they add in."""

import pytest
import torch
import triton
import triton.language as tl
from tune_support import ints, randn, tuned, zeros

HALF, BF16 = torch.float16, torch.bfloat16


def assert_all_pass(tuning):
    assert [(t.config, t.message) for t in tuning.trials if t.reason] == []
    assert len(tuning.best) == len(tuning.trials) > 1
    assert tuning.inputs > 1


@triton.jit
def matmul(a, b, c, M, N, K, SUM: tl.constexpr, BK: tl.constexpr, SPLIT: tl.constexpr):
    rows = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    columns = tl.arange(0, 64)[None, :]
    total = tl.zeros((64, 64), SUM)
    for start in range(tl.program_id(1) * BK, K, SPLIT * BK):
        k = start + tl.arange(0, BK)
        left = tl.load(a + rows * K + k[None, :], (rows < M) & (k[None, :] < K), 0)
        right = tl.load(b + k[:, None] * N + columns, (k[:, None] < K) & (columns < N), 0)
        total += tl.dot(left, right).to(SUM)
    result = total.to(c.dtype.element_ty)
    if SPLIT == 1:
        tl.store(c + rows * N + columns, result, (rows < M) & (columns < N))
    else:
        tl.atomic_add(c + rows * N + columns, result, (rows < M) & (columns < N))


@pytest.mark.parametrize("fill", [randn, zeros])
@pytest.mark.parametrize(
    ("inputs", "sums", "result"),
    [(HALF, tl.float32, HALF), (HALF, tl.float16, HALF), (BF16, tl.float32, torch.float32)],
)
def test_a_matmul_in_other_steps(fill, inputs, sums, result):
    a, b, c = (
        fill(100, 500, dtype=inputs),
        fill(500, 60, dtype=inputs),
        zeros(100, 60, dtype=result),
    )
    assert_all_pass(tuned(lambda: matmul[2, 1](a, b, c, 100, 60, 500, sums, 256, 1), BK=[16, 96]))


@pytest.mark.parametrize("result", [torch.float32, HALF, BF16])
def test_a_matmul_split_another_way_with_atomics(result):
    a, b = randn(100, 500, dtype=HALF), randn(500, 60, dtype=HALF)
    c = zeros(100, 60, dtype=result)

    def launch():
        matmul[2, 2](a, b, c, 100, 60, 500, tl.float32, 32, 2)

    assert_all_pass(tuned(launch, "2, SPLIT", SPLIT=[1, 8]))


def test_an_integer_matmul():
    a, b = zeros(100, 500, dtype=torch.int8), zeros(500, 60, dtype=torch.int8)
    c = zeros(100, 60, dtype=torch.int32)
    assert_all_pass(tuned(lambda: matmul[2, 1](a, b, c, 100, 60, 500, tl.int32, 256, 1), BK=[64]))


@triton.jit
def causal_attention(q, k, v, out, lse, n, BM: tl.constexpr, BN: tl.constexpr):
    d = tl.arange(0, 32)[None, :]
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    queries = tl.load(q + rows[:, None] * 32 + d, rows[:, None] < n, 0.0)
    top, total = tl.full((BM,), -1e30, tl.float32), tl.zeros((BM,), tl.float32)
    mixed = tl.zeros((BM, 32), tl.float32)
    for start in range(0, tl.minimum((tl.program_id(0) + 1) * BM, n), BN):
        keys = start + tl.arange(0, BN)
        at, inside = keys[:, None] * 32 + d, keys[:, None] < n
        scores = tl.dot(queries, tl.trans(tl.load(k + at, inside, 0.0))) * 0.18
        scores = tl.where(rows[:, None] >= keys[None, :], scores, -1e30)
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        total = total * decay + tl.sum(weights, 1)
        values = tl.load(v + at, inside, 0.0)
        mixed = mixed * decay[:, None] + tl.dot(weights.to(values.dtype), values)
        top = new_top
    tl.store(out + rows[:, None] * 32 + d, mixed / total[:, None], rows[:, None] < n)
    tl.store(lse + rows, top + tl.log(total), rows < n)


@pytest.mark.parametrize("dtype", [HALF, BF16])
def test_attention_and_each_output_has_its_own_error(dtype):
    q, k, v, out = (randn(200, 32, dtype=dtype) for _ in range(4))
    tuning = tuned(
        lambda: causal_attention[(4,)](q, k, v, out, zeros(200), 200, 64, 64), BM=[32], BN=[16, 128]
    )
    assert_all_pass(tuning)
    for trial in tuning.trials[1:]:
        assert trial.errors["lse"] < 1e-6 < trial.errors["out"] < 4 * torch.finfo(dtype).eps


@triton.jit
def total_of(x, out, n, SUM: tl.constexpr, BLOCK: tl.constexpr):
    total = tl.zeros((BLOCK,), SUM)
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        at = start + tl.arange(0, BLOCK)
        total += tl.load(x + at, at < n, 0).to(SUM)
    tl.atomic_add(out, tl.sum(total).to(out.dtype.element_ty))


@pytest.mark.parametrize(("dtype", "sums"), [(torch.float32, tl.float32), (HALF, tl.float16)])
def test_one_sum_split_over_other_programs(dtype, sums):
    x, out = randn(30_000, dtype=dtype), zeros(1, dtype=dtype)
    tuning = tuned(lambda: total_of[(4,)](x, out, len(x), sums, 1024), BLOCK=[256], grid0=[1, 40])
    assert_all_pass(tuning)


@triton.jit
def adam(p, g, m, v, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    grad = tl.load(g + at, at < n)
    mean = 0.9 * tl.load(m + at, at < n) + 0.1 * grad
    square = 0.99 * tl.load(v + at, at < n) + 0.01 * grad * grad
    tl.store(m + at, mean, at < n), tl.store(v + at, square, at < n)
    tl.store(p + at, tl.load(p + at, at < n) - mean / (tl.sqrt(square) + 1e-8), at < n)


def test_updates_in_place_of_which_one_must_be_positive():
    tensors = [zeros(5000) for _ in range(4)]
    assert_all_pass(tuned(lambda: adam[(10,)](*tensors, 5000, 512), BLOCK=[128, 2048]))


@triton.jit
def dropout(x, out, seed, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    keep = tl.rand(tl.load(seed), at) > 0.3
    tl.store(out + at, tl.where(keep, tl.load(x + at, at < n) / 0.7, 0), at < n)


def test_random_numbers_that_depend_only_on_the_element():
    x, out = randn(3000), zeros(3000)
    assert_all_pass(tuned(lambda: dropout[(6,)](x, out, ints([7]), 3000, 512), BLOCK=[128, 1024]))


@triton.jit
def segment_sums(x, offsets, out, BLOCK: tl.constexpr):
    first, last = tl.load(offsets + tl.program_id(0)), tl.load(offsets + tl.program_id(0) + 1)
    if tl.program_id(1) * BLOCK < last - first:
        at = first + tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
        tl.atomic_add(out + tl.program_id(0), tl.sum(tl.load(x + at, at < last, 0.0)))


@pytest.mark.parametrize(
    "offsets", [[0, 500, 1000], [0, 3, 500, 500, 777, 1000], range(0, 1001, 50)]
)
def test_offsets_stay_in_order(offsets):
    x, out, segments = randn(1000), zeros(len(offsets) - 1), len(offsets) - 1

    def launch():
        segment_sums[segments, 1](x, ints(list(offsets)), out, 1024)

    assert_all_pass(tuned(launch, f"{segments}, cdiv(500, BLOCK)", BLOCK=[64, 512]))


@triton.jit
def copy_rows(x, starts, lengths, out, BLOCK: tl.constexpr):
    first, length = tl.load(starts + tl.program_id(0)), tl.load(lengths + tl.program_id(0))
    done = 0
    while done < length:
        at = done + tl.arange(0, BLOCK)
        tl.store(
            out + first + at, tl.load(x + first + at, at < length) + done + at - done, at < length
        )
        done += BLOCK


def test_starts_and_lengths_that_belong_together():
    x, starts, lengths = randn(1000), ints([0, 100, 130, 700]), ints([100, 30, 570, 300])
    assert_all_pass(
        tuned(lambda: copy_rows[(4,)](x, starts, lengths, zeros(1000), 256), BLOCK=[32])
    )


@triton.jit
def paged_mean(cache, table, lengths, out, BLOCK: tl.constexpr):
    """This kernel loads whole tiles, and discards what is past the length."""
    length, total = tl.load(lengths + tl.program_id(0)), 0.0
    for start in range(0, length, BLOCK):
        at = start + tl.arange(0, BLOCK)
        page = tl.load(table + tl.program_id(0) * 16 + at // 16)
        total += tl.sum(tl.where(at < length, tl.load(cache + page * 16 + at % 16), 0.0))
    tl.store(out + tl.program_id(0), total / length)


@pytest.mark.parametrize("fill", [randn, zeros])
def test_a_smaller_tile_may_read_less_of_the_padding(fill):
    cache, table, lengths = fill(64, 16), ints(torch.arange(64)), ints([70, 130, 9, 200])
    tuning = tuned(lambda: paged_mean[(4,)](cache, table, lengths, zeros(4), 128), BLOCK=[16, 256])
    assert_all_pass(tuning)


@triton.jit
def add_rows(x, index, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    target = tl.load(index + at, at < n, -1)
    tl.atomic_add(out + target, tl.load(x + at, at < n), target >= 0)


@pytest.mark.parametrize("index", [torch.arange(900) % 11 - 1, torch.zeros(900)])
def test_a_scatter_with_repeats_and_padding(index):
    x, out = randn(900), zeros(10)
    assert_all_pass(tuned(lambda: add_rows[(9,)](x, ints(index), out, 900, 100), BLOCK=[50, 300]))


@triton.jit
def quantise(x, out, n: tl.constexpr, BLOCK: tl.constexpr):
    row, squares = tl.program_id(0) * n, tl.zeros((BLOCK,), tl.float32)
    for start in range(0, n, BLOCK):
        values = tl.load(x + row + start + tl.arange(0, BLOCK))
        squares += values * values
    scale = 25 * tl.rsqrt(tl.sum(squares) / n)
    for start in range(0, n, BLOCK):
        at = row + start + tl.arange(0, BLOCK)
        tl.store(out + at, tl.floor(tl.load(x + at) * scale + 0.5).to(tl.int8))


def test_a_quantised_value_may_round_the_other_way():
    x, out = randn(500, 2048), zeros(500, 2048, dtype=torch.int8)
    tuning = tuned(lambda: quantise[(500,)](x, out, 2048, 2048), BLOCK=[256])
    assert_all_pass(tuning)
    assert 0 < tuning.trials[1].errors["out"] < 1e-5


def test_a_descriptor_masks_a_length_in_a_tensor():
    @triton.jit
    def sum_prefix(x, lengths, out, BLOCK: tl.constexpr):
        length, total = tl.load(lengths + tl.program_id(0)), 0.0
        prefix = tl.make_tensor_descriptor(x, [length], [1], [BLOCK])
        for start in range(0, length, BLOCK):
            total += tl.sum(prefix.load([start]))
        tl.store(out + tl.program_id(0), total)

    x, lengths = randn(1000), ints([72, 1000])
    assert_all_pass(tuned(lambda: sum_prefix[(2,)](x, lengths, zeros(2), 32), BLOCK=[16, 512]))
