"""Tests faults reported against other indexers, each reduced to an input worked out by hand."""

import math

import pytest
import torch
from hisa_support import as_sets, int32, paged, sizes
from torch.nn.functional import pad

from piton import hisa

DEPTH = 128
NAN, INF = math.nan, math.inf


def rows_of(values, dtype=torch.bfloat16):
    """Returns each number or short list as a row of DEPTH, padded with zeros."""
    table = torch.as_tensor(values, dtype=torch.float32)
    table = table[:, None] if table.dim() == 1 else table
    return pad(table, (0, DEPTH - table.shape[1])).to(dtype)


def unit_queries(count, dtype=torch.bfloat16):
    """Returns queries and weights under which a token scores relu(key)."""
    return rows_of([1] * count, dtype)[:, None], torch.ones(count, 1)


def select(target, keys, *numbers, positions=None):
    queries, weights = unit_queries(len(positions or [0]))
    positions = positions and int32(positions)
    return as_sets(
        target.run(hisa.hisa_select, queries, rows_of(keys), weights, positions, **sizes(*numbers))
    )


def test_short_sequence_is_padded_and_keeps_nothing_from_an_earlier_call(target):
    assert select(target, [1, 2, 3, 4, 5, 6, 7, 8], 2, 4, 5) == [[3, 4, 5, 6, 7]]
    assert select(target, [3, 0, 2], 2, 4, 5) == [[0, 1, 2, -1, -1]]


def test_equal_scores_go_to_the_lowest_indices(target):
    assert select(target, [-1] * 12, 2, 3, 5) == [[0, 1, 2, 3, 10]]
    assert select(target, [-1] * 16384, 128, 64, 2048) == [list(range(2048))]


def test_order_repeats_at_any_thread_count(target):
    queries, weights = unit_queries(1)
    inputs = (queries, rows_of([-1] * 16384), weights)
    before = torch.get_num_threads()
    results = []
    try:
        for threads in (1, 3, 3):
            torch.set_num_threads(threads)
            results.append(target.run(hisa.hisa_select, *inputs, **sizes(128, 64, 2048)).tolist())
    finally:
        torch.set_num_threads(before)
    assert results[0] == results[1] == results[2]


def test_scores_that_share_their_top_19_bits(target):
    keys = rows_of([[1, i // 128, i % 128] for i in range(8192)])
    weights = torch.tensor([[1, 2**-16, 2**-23]])
    queries = rows_of(torch.eye(3))[None]
    result = target.run(hisa.hisa_select, queries, keys, weights, **sizes(128, 64, 2048))
    assert as_sets(result) == [list(range(6144, 8192))]


@pytest.mark.parametrize("bits", [0x7FC0, -0x40, -1], ids=["plus", "minus", "all-ones"])
def test_nan_ranks_last_but_is_a_token(target, bits):
    def run(values, *numbers):
        keys = rows_of(values)
        keys.view(torch.int16)[keys.isnan()] = bits
        queries, weights = unit_queries(1)
        return as_sets(target.run(hisa.hisa_select, queries, keys, weights, **sizes(*numbers)))

    assert run([NAN, 0, 3, 2], 2, 2, 3) == [[1, 2, 3]]
    assert run([NAN, 0, 3, 2], 2, 2, 5) == [[0, 1, 2, 3, -1]]
    assert run([NAN] * 4, 2, 2, 2) == [[0, 1]]
    assert run([1, 1, NAN, 9, 0, 0, 1, 1], 2, 3, 5) == [[0, 1, 4, 6, 7]]


@pytest.mark.parametrize("length", [6, 300])
def test_infinities_are_numbers(target, length):
    keys = rows_of([NAN, INF, 1, INF] + [NAN] * (length - 4))
    queries, weights = unit_queries(2)
    weights[1] = -1
    result = target.run(hisa.dsa_select, queries, keys, weights, top_k=5, sorted=True)
    assert result.tolist() == [[1, 3, 2, 0, 4], [2, 1, 3, 0, 4]]
    result = target.run(hisa.dsa_select, queries, keys, weights, top_k=2)
    assert as_sets(result) == [[1, 3], [1, 2]]


@pytest.mark.parametrize(("packed_indices", "expected"), [(False, [2, 3]), (True, [5, 6])])
def test_blocks_count_from_the_start_of_their_own_sequence(target, packed_indices, expected):
    queries, weights = unit_queries(1)
    inputs = (queries, rows_of([9, 9, 9, 1, 0, 5, 5, 0, 8, 2, 0]), weights)
    options = sizes(2, 3, 2) | {"packed_indices": packed_indices}
    for function, bounds in (
        (hisa.hisa_select_packed, ([0, 0, 1], [0, 3, 11])),
        (hisa.hisa_select_windows, ([3], [11])),
    ):
        assert as_sets(target.run(function, *inputs, *map(int32, bounds), **options)) == [expected]


def select_paged(target, cache, table, lengths, *numbers):
    queries, weights = unit_queries(len(lengths), cache.keys.dtype)
    inputs = (queries, cache, weights, int32(table), int32(lengths))
    return as_sets(target.run(hisa.hisa_select_paged, *inputs, **sizes(*numbers)))


def test_page_boundary(target):
    values, scales = torch.full((3, 64), 448.0), torch.ones(3, 64)
    values[2], values[2, 63] = 1, 2
    values[0, 0], scales[0, 0] = 1, 4
    cache = paged(target, rows_of(values.flatten(), target.narrowest).view(3, 64, DEPTH), scales)
    assert select_paged(target, cache, [[2, 0]], [65], 64, 2, 1) == [[64]]
    assert select_paged(target, cache, [[2, 0]], [65], 64, 2, 2) == [[63, 64]]


def test_offsets_past_32_bits(target):
    # A page has 8448 bytes. The host allocates only the pages that are touched.
    dtype, table = target.narrowest, [0, 254_201, 508_401]
    depth = DEPTH // dtype.itemsize
    buffer = torch.empty((508_402, 8448), dtype=torch.uint8, device=target.device)
    cache = hisa.PagedKeyCache.from_bytes(buffer, head_dim=depth, dtype=dtype)
    values = torch.ones(192)
    values[64 + 5], values[128 + 7] = 2, 3
    slots = (torch.tensor(table)[:, None] * 64 + torch.arange(64)).flatten()
    cache.write(*map(target.put, (slots, rows_of(values, dtype)[:, :depth], torch.ones(192))))
    queries, weights = unit_queries(1, dtype)
    for pages, expected in ((table, [69, 135]), ([0, 0, *table[1:], 0], [133, 199])):
        inputs = (queries[..., :depth], cache, weights, int32([pages]), int32([64 * len(pages)]))
        top_m = max(3, len(pages) - 1)
        result = target.run(hisa.hisa_select_paged, *inputs, **sizes(64, top_m, 2))
        assert as_sets(result) == [expected]


def test_relu_comes_before_negative_weights(target):
    inputs = (rows_of([1, -1])[None], rows_of([-3, 2, -1, 4]), torch.tensor([[-1.0, -3.0]]))
    assert as_sets(target.run(hisa.hisa_select, *inputs, **sizes(2, 2, 2))) == [[1, 2]]
    result = target.run(hisa.hisa_select, *inputs, int32([2]), **sizes(2, 2, 3))
    assert as_sets(result) == [[0, 1, 2]]


def test_padded_batch_rows(target):
    queries, weights = unit_queries(4)
    queries[:2] = weights[:2] = NAN
    inputs = (queries, rows_of([1, 3, 2, 9]), weights, int32([-5, -1, 0, 2]))
    result = target.run(hisa.hisa_select, *inputs, **sizes(2, 2, 2))
    assert as_sets(result) == [[-1, -1], [-1, -1], [0, -1], [1, 2]]


def test_each_draft_token_has_its_own_last_block(target):
    result = select(target, [1, 2, 5, 6, 3, 4, 9], 2, 2, 2, positions=[4, 5, 6])
    assert result == [[1, 4], [4, 5], [1, 6]]


@pytest.mark.parametrize("last", [0, 1])
def test_nothing_to_select(target, last):
    expected = [[-1, -1]] * 31 + [[0 if last else -1, -1]]
    queries, weights = unit_queries(32)
    inputs = (queries, rows_of([5] * last), weights, int32(range(33)), int32([0] * 32 + [last]))
    assert as_sets(target.run(hisa.hisa_select_packed, *inputs, **sizes(64, 2, 2))) == expected

    cache = paged(target, rows_of([5] * 64, target.narrowest)[None], torch.ones(1, 64))
    assert select_paged(target, cache, [[0]] * 32, [0] * 31 + [last], 64, 2, 2) == expected
