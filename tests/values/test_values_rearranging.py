"""Tests the ops that rearrange or count lanes."""

import itertools
import math

import pytest
import torch
import triton
import triton.language as tl
import triton.language.extra.cann.extension as al

import piton
from values.harness import FLOATS, NUMBERS, SIGNED, assert_tiles, edge_values, small

WIDTHS = [torch.int8, torch.float16, torch.float32, torch.int64]


def _counting(shape, dtype):
    return torch.arange(math.prod(shape)).view(shape).to(dtype)


@triton.jit
def _native_sorts(x):
    return al.sort(x), al.sort(x, descending=True)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_native_sort(dtype):
    values = edge_values(dtype)
    values = values[:-1] if dtype in FLOATS else values
    rows = [values.tolist(), values.tolist()[::-1]]
    expected = [[sorted(row, reverse=down) for row in rows] for down in (False, True)]
    x, *expected = (torch.tensor(each, dtype=dtype) for each in (rows, *expected))
    assert_tiles(_native_sorts, [x], expected)


@triton.jit
def _stock_sorts(x):
    return tl.sort(x), tl.topk(x, 2), tl.flip(x, 0), tl.flip(x, 1)


@pytest.mark.parametrize("dtype", [torch.int32, torch.float32])
def test_stock_sort_and_flip(dtype):
    x = (torch.randn(2, 8) * 100).to(dtype)
    assert_tiles(_stock_sorts, [x], [x.sort().values, x.topk(2).values, x.flip(0), x.flip(1)])


@triton.jit
def _flips(x):
    return al.flip(x, 0), al.flip(x, 1), al.flip(x), al.flip(al.flip(x, 0), 2)


@triton.jit
def _permutations(x):
    first = tl.permute(x, 0, 1, 2), tl.permute(x, 0, 2, 1), tl.permute(x, 1, 0, 2)
    last = tl.permute(x, 1, 2, 0), tl.permute(x, 2, 0, 1), tl.permute(x, 2, 1, 0)
    return first + last


@pytest.mark.parametrize("dtype", WIDTHS)
def test_flip_and_permute(dtype):
    x = _counting((3, 9, 17), dtype)
    assert_tiles(_flips, [x], [x.flip(0), x.flip(1), x.flip(2), x.flip(0, 2)])
    assert_tiles(_permutations, [x], [x.permute(p) for p in itertools.permutations(range(3))])


@triton.jit
def _pairings(a, b):
    even, odd = tl.split(tl.reshape(a, 3, 5, 2))
    chained = tl.cat(tl.ravel(a), tl.ravel(b), can_reorder=True)
    return tl.join(a, b), tl.interleave(a, b), even, odd, chained


@pytest.mark.parametrize("dtype", WIDTHS)
def test_join_split_and_cat(dtype):
    a, b = _counting((2, 3, 10), dtype)
    joined, chained = torch.stack([a, b], -1), torch.cat([a, b]).flatten()
    assert_tiles(_pairings, [a, b], [joined, joined.view(3, 20), a[:, ::2], a[:, 1::2], chained])


@triton.jit
def _scalar_pair(x):
    first, second = tl.split(x)
    return first, tl.join(second, first)


def test_split_into_scalars():
    x = torch.tensor([3.0, 4])
    assert_tiles(_scalar_pair, [x], [x[0], x.flip(0)])


@triton.jit
def _gathers(x, index):
    fewer = al.extract_slice(index, (0, 0), (7, 3), (1, 1))
    return tl.gather(x, index, 0), tl.gather(x, index, 1), tl.gather(x, fewer, 1)


@pytest.mark.parametrize(("dtype", "index_dtype"), list(zip(WIDTHS, SIGNED[::-1], strict=True)))
def test_gather(dtype, index_dtype):
    x, index = _counting((7, 11), dtype), torch.randint(7, (7, 11))
    expected = [x.gather(0, index), x.gather(1, index), x.gather(1, index[:, :3])]
    assert_tiles(_gathers, [x, index.to(index_dtype)], expected)


@triton.jit
def _histograms(x):
    return tl.histogram(x, 10), tl.histogram(x, 16, mask=x % 2 == 0)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.int64])
def test_histogram_drops_what_is_in_no_bin(dtype):
    x = torch.randint(-4, 20, (333,)).to(dtype)
    counts = torch.stack([(x == value).sum() for value in range(16)])
    assert_tiles(_histograms, [x], [counts[:10], counts * (torch.arange(16) % 2 == 0)])


@triton.jit
def _slices(x):
    row = al.get_element(x, (0, 2)).to(tl.int32)
    part = al.extract_slice(x, (row, 1), (2, 3), (2, 3))
    return part, al.insert_slice(x, part, (0, row), (2, 3), (1, 2)), x


@pytest.mark.parametrize("dtype", WIDTHS)
def test_slices_at_run_time_offsets_leave_their_source_alone(dtype):
    x = _counting((5, 9), dtype)
    changed = x.clone()
    changed[:2, 2:7:2] = x[2::2, 1::3]
    assert_tiles(_slices, [x], [x[2::2, 1::3], changed, x])


@pytest.mark.parametrize("row", [-1, 3, 2**30])
def test_a_slice_outside_its_tile_is_a_fault(row):
    x = small((5, 9), torch.int32)
    x[0, 2] = row
    with pytest.raises(piton.MemoryFault):
        assert_tiles(_slices, [x], [x[2::2, 1::3], x, x])
