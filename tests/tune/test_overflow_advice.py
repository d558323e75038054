"""Tests that `CapacityError` suggests a size only if the launch gives the same result with it."""

import pickle
import re
from unittest import mock

import pytest
import torch
import triton
import triton.language as tl
from tune_support import ints, randn, zeros

import piton
from piton.cli import diagnostics
from piton.frontends.triton import resizing
from support import at_release_1_1, line_of

N = 200_000


def overflow_of(launcher, *args, **keywords):
    with pytest.raises(piton.CapacityError) as raised:
        launcher(*args, **keywords)
    return raised.value


def assert_names_no_size(error):
    assert error.suggestion is None
    assert diagnostics.of_error(error).fix == error.fix and error.fix in str(error)
    assert not re.search(r"\w=\d", error.fix)


@triton.jit
def log_sum_exp(x, out, V, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * V + at, at < V, -float("inf")).to(tl.float32)
    top = tl.max(row, 0)
    tl.store(out + tl.program_id(0), top + tl.log(tl.sum(tl.exp(row - top), 0)))


@pytest.mark.parametrize("fill", [randn, zeros])
def test_a_row_in_one_tile_needs_a_loop(fill):
    x = fill(2, 128_256, dtype=torch.bfloat16)
    error = overflow_of(log_sum_exp[(2,)], x, zeros(2), 128_256, BLOCK=131_072)
    assert_names_no_size(error)
    assert f"needs a loop on line {line_of(log_sum_exp, 'row =')}," in error.fix


@pytest.mark.parametrize(("length", "size"), [(9000, 16_384), (20_000, 20_032)])
def test_a_tile_that_is_longer_than_its_row_may_shrink_to_it(length, size):
    x, out = randn(2, length), zeros(2)
    error = overflow_of(log_sum_exp[(2,)], x, out, length, BLOCK=65_536)
    assert length <= error.suggestion["BLOCK"] <= 2 * size
    log_sum_exp[(2,)](x, out, length, **error.suggestion)
    torch.testing.assert_close(out.cpu(), x.cpu().logsumexp(1))


@triton.jit
def double(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n) * 2, at < n)


def by_block(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


def test_a_grid_function_follows_the_size():
    x, out = randn(N), zeros(N)
    error = overflow_of(double[by_block], x, out, N, BLOCK=65_536)
    assert error.suggestion == pickle.loads(pickle.dumps(error)).suggestion == {"BLOCK": 32_768}
    assert diagnostics.of_error(error).fix == "It would fit with BLOCK=32768."
    assert not out.any()


@pytest.mark.parametrize("grid", [(4,), lambda meta: (4,)])
def test_any_other_grid_is_part_of_the_suggestion(grid):
    x, out = randn(N), zeros(N)
    error = overflow_of(double[grid], x, out, N, BLOCK=65_536)
    assert "BLOCK=32768 if the grid becomes (7,), which is (cdiv(n, BLOCK),)." in error.fix
    assert error.suggestion == {"BLOCK": 32_768, "grid": (7,)}
    double[grid](x, out, N, **error.suggestion)
    assert torch.equal(out, x * 2)


@triton.jit
def counted(x, out, n, num_blocks, BLOCK: tl.constexpr):
    for block in range(num_blocks):
        at = block * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(x + at, at < n) * 2, at < n)


@at_release_1_1
def test_a_count_of_tiles_follows_the_size():
    error = overflow_of(counted[(1,)], randn(N), zeros(N), N, 4, BLOCK=65_536)
    assert error.suggestion == {"BLOCK": 16_384, "num_blocks": 13}


@at_release_1_1
def test_heuristics_follow_the_size():
    kernel = triton.heuristics({"num_blocks": lambda args: by_block(args)[0]})(counted)
    assert overflow_of(kernel[(1,)], randn(N), zeros(N), N, BLOCK=65_536).suggestion == {
        "BLOCK": 16_384
    }


def test_of_two_sizes_it_shrinks_the_one_that_is_safe():
    @triton.jit
    def row_sums(x, out, rows, n, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
        row = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
        column = tl.arange(0, BLOCK_N)[None, :]
        tile = tl.load(x + row[:, None] * n + column, (row[:, None] < rows) & (column < n), 0.0)
        tl.store(out + row, tl.sum(tile, 1), row < rows)

    x, out = randn(100, 4096), zeros(100)
    launcher = row_sums[lambda meta: (triton.cdiv(100, meta["BLOCK_M"]),)]
    error = overflow_of(launcher, x, out, 100, 4096, BLOCK_M=32, BLOCK_N=4096)
    assert error.suggestion.keys() == {"BLOCK_M"}
    launcher(x, out, 100, 4096, BLOCK_N=4096, **error.suggestion)
    torch.testing.assert_close(out, x.sum(1), atol=1e-3, rtol=1e-4)


def test_a_page_size_is_not_suggested():
    @triton.jit
    def copy_pages(cache, table, out, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        page = tl.load(cache + tl.load(table + tl.program_id(0)) * BLOCK + at)
        tl.store(out + tl.program_id(0) * BLOCK + at, page)

    cache, table = zeros(4, 65_536), ints(range(4))
    assert_names_no_size(overflow_of(copy_pages[(4,)], cache, table, zeros(4, 65_536), 65_536))


def test_a_size_that_cannot_be_checked_is_not_named():
    x = randn(N)
    assert_names_no_size(overflow_of(double.warmup, x, x, N, BLOCK=65_536, grid=(1,)))
    stray = overflow_of(double[by_block], x, zeros(8), N, BLOCK=65_536)
    assert stray.suggestion is None and "stores to out[8]" in stray.fix
    for budget in (resizing.Budget(0, 1 << 30), resizing.Budget(20, 0)):
        with mock.patch.multiple(resizing, FOR_MESSAGE=budget, FOR_SUGGESTION=budget):
            error = overflow_of(double[by_block], x, zeros(N), N, BLOCK=65_536)
            assert_names_no_size(error)
        assert "piton tune" in error.fix


def test_the_suggestion_is_found_even_if_the_message_timed_out():
    with mock.patch.object(resizing, "FOR_MESSAGE", resizing.Budget(0, 0)):
        hurried, patient = (
            overflow_of(double[by_block], randn(N), zeros(N), N, BLOCK=65_536) for _ in range(2)
        )
        assert "piton tune" in str(hurried) and hurried.suggestion
        assert f"BLOCK={patient.suggestion['BLOCK']}" in str(patient)


@at_release_1_1
def test_a_size_that_need_not_shrink_stays():
    @triton.jit
    def matmul(a, b, c, n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
        rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
        columns = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
        total = tl.zeros((BM, BN), tl.float32)
        for start in range(0, n, BK):
            k = start + tl.arange(0, BK)
            left = tl.load(a + rows * n + k[None, :])
            total += tl.dot(left, tl.load(b + k[:, None] * n + columns))
        tl.store(c + rows * n + columns, total)

    a, b = (randn(1024, 1024, dtype=torch.float16) for _ in range(2))
    launcher = matmul[lambda meta: (1024 // meta["BM"], 1024 // meta["BN"])]
    error = overflow_of(launcher, a, b, zeros(1024, 1024), 1024, 512, 512, 256)
    assert error.suggestion == {"BM": 128, "BN": 128}


def test_nothing_runs_until_the_advice_is_read_and_no_profile_sees_it():
    with piton.profile() as profile:
        with mock.patch.object(resizing.Resizer, "search") as search:
            error = overflow_of(double[by_block], randn(N), zeros(N), N, BLOCK=65_536)
        assert not search.called
        assert error.suggestion
    assert profile.launches == []
