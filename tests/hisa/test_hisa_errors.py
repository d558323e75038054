"""Tests that bad arguments get a clear error, and that `check_selection` catches faults."""

import pytest
import torch
from hisa_support import int32, random_inputs, sizes

import piton
from piton import hisa

QUERIES, KEYS, WEIGHTS = random_inputs(4, 2, 16, 100, torch.float32)
SIZES = sizes(8, 4, 10)
GOOD = {"queries": QUERIES, "keys": KEYS, "weights": WEIGHTS, **SIZES}
CACHE = hisa.PagedKeyCache(torch.zeros(3, 8, 16))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"queries": QUERIES[0]}, r"queries must have shape \[Q, H, 16\], not \[2, 16\]"),
        ({"queries": QUERIES[..., :8]}, r"queries must have shape \[Q, H, 16\]"),
        ({"queries": QUERIES[:, :0]}, "H and D must be at least 1"),
        ({"queries": QUERIES.half()}, "queries must be float32, not float16"),
        ({"queries": QUERIES.to("meta")}, "queries is on meta, but the keys are on cpu"),
        ({"keys": KEYS.double()}, "keys must be float32 or .*, not float64"),
        ({"keys": KEYS.numpy()}, "keys must be a tensor, not ndarray"),
        ({"keys": KEYS.to_sparse()}, "keys must be a dense tensor"),
        ({"weights": WEIGHTS.T}, r"weights must have shape \[4, 2\]"),
        ({"query_positions": torch.zeros(4)}, "query_positions must be int32 or int64"),
        ({"query_positions": int32([1])}, r"query_positions must have shape \[4\]"),
        ({"key_scales": torch.ones(99)}, r"key_scales must have shape \[100\]"),
        ({"top_m": 1}, "top_m must be at least 2, not 1"),
        ({"top_k": 0}, "top_k must be at least 1, not 0"),
        ({"top_k": True}, "top_k must be an integer, not bool"),
        ({"block_size": 8.0}, "block_size must be an integer, not float"),
        ({"block_size": -8}, "block_size must be at least 1"),
        ({"backend": "triton"}, "those for cpu tensors are cpu, reference"),
    ],
)
def test_bad_plain_arguments(change, message):
    with pytest.raises(piton.InvalidInputError, match=message):
        hisa.hisa_select(**GOOD | change)


def test_sizes_past_32_bit_arithmetic():
    with pytest.raises(piton.LimitError, match="top_k is 2147483648"):
        hisa.hisa_select(**GOOD | {"top_k": 2**31})


def packed(query_bounds, key_bounds):
    return hisa.hisa_select_packed(
        **GOOD, cu_seqlens_q=int32(query_bounds), cu_seqlens_k=int32(key_bounds)
    )


def decoding(table, lengths):
    return hisa.DecodeState(CACHE, table, lengths, block_size=4, backend="reference")


def paged(cache, table, lengths):
    return hisa.hisa_select_paged(QUERIES, cache, WEIGHTS, int32(table), int32(lengths), **SIZES)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: packed([0, 4], [0, 101]), r"cu_seqlens_k must rise within 0\.\.100"),
        (lambda: packed([0, 3, 2], [0, 5, 9]), "cu_seqlens_q must rise"),
        (lambda: packed([0, 4], [0, 5, 9]), r"cu_seqlens_q must have shape \[3\]"),
        (lambda: paged(KEYS, [[0]], [1]), "cache must be a PagedKeyCache"),
        (lambda: paged(CACHE, [[0]] * 3, [1] * 3), "4 queries do not divide among 3 sequences"),
        (lambda: paged(CACHE, [[0]], [1, 1]), r"lengths must have shape \[1\]"),
        (lambda: hisa.PagedKeyCache(torch.zeros(3, 16, 8).mT), "each page of keys must be"),
        (lambda: hisa.PagedKeyCache.from_bytes(torch.zeros(3, 8192).byte()), r"\[pages, 8448\]"),
        (lambda: CACHE.write(int32([24]), KEYS[:1]), r"slots must lie in 0\.\.23"),
        (lambda: CACHE.write(int32([0]), KEYS[:1], torch.ones(1)), "this cache has none"),
        (lambda: decoding(int32([[0]]), torch.tensor([0])), "lengths is used in place"),
        (lambda: decoding(int32([[0]]), int32([7])).append(KEYS[None, :2]), "no room for 2 more"),
        (lambda: decoding(int32([[-1]]), int32([0])).append(KEYS[None, :2]), "must name pages"),
    ],
)
def test_bad_batch_arguments(call, message):
    with pytest.raises(piton.InvalidInputError, match=message):
        call()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([4, 5, 9], None),
        ([5, 4, 9], "not in order"),
        ([4, 5, 8], "lacks token 9"),
        ([4, 5, 2], "block 1 is not among the best"),
        ([4, 5, 5], "twice"),
        ([4, 5, 10], "outside the 10 visible"),
        ([4, 5, -1], "3 indices and then -1"),
    ],
)
def test_checker(row, message):
    keys = torch.tensor([1.0, 0, 9, 0, 7, 6, 0, 0, 2, 3, 99])[:, None]
    inputs = (int32([row]), torch.ones(1, 1, 1), keys, torch.ones(1, 1), int32([9]))
    if message is None:
        hisa.check_selection(*inputs, **sizes(2, 3, 3), sorted=True)
        return
    with pytest.raises(AssertionError, match=message):
        hisa.check_selection(*inputs, **sizes(2, 3, 3), sorted=True)


def test_checker_lets_either_of_two_close_blocks_win_but_not_both():
    keys = torch.tensor([0, 5, 5 + 2**-21, 0])[:, None]
    inputs = (torch.ones(1, 1, 1), keys, torch.ones(1, 1))
    for row in ([1, 0], [2, 0]):
        hisa.check_selection(int32([row]), *inputs, **sizes(1, 3, 2))
    with pytest.raises(AssertionError, match="more than top_m blocks"):
        hisa.check_selection(int32([[1, 2]]), *inputs, **sizes(1, 3, 2))
