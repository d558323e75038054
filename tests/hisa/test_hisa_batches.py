"""Tests the packed, paged and decode forms against the plain reference on each sequence."""

import itertools

import pytest
import torch
from hisa_support import as_sets, int32, paged, sizes, whole_inputs

from piton import hisa

BF16 = torch.bfloat16


def powers_of_two(*shape):
    return 2.0 ** torch.randint(-1, 2, shape, generator=torch.Generator().manual_seed(2))


def expected_row(queries, weights, q, keys, scales, options):
    inputs = (queries[q : q + 1], keys, weights[q : q + 1])
    return hisa.hisa_reference(*inputs, key_scales=scales, **options)[0]


def test_packed_queries_are_the_last_tokens_of_their_sequences(target):
    key_counts, query_counts = [450, 0, 3, 777, 64], [3, 1, 5, 4, 0]
    key_bounds, query_bounds = ([0, *itertools.accumulate(n)] for n in (key_counts, query_counts))
    # The last query belongs to no sequence.
    queries, keys, weights = whole_inputs(14, 4, 128, key_bounds[-1], target.narrowest)
    scales, options = powers_of_two(len(keys)), sizes(64, 4, 70)
    expected = torch.full((14, 70), -1)
    for s, (start, stop) in enumerate(itertools.pairwise(key_bounds)):
        for q in range(query_bounds[s], query_bounds[s + 1]):
            seen = slice(start, max(start, stop - (query_bounds[s + 1] - 1 - q)))
            expected[q] = expected_row(queries, weights, q, keys[seen], scales[seen], options)
    inputs = (queries, keys, weights, int32(query_bounds), torch.tensor(key_bounds))
    for bound in (None, 777):
        result = target.run(
            hisa.hisa_select_packed, *inputs, key_scales=scales, max_seqlen_k=bound, **options
        )
        assert as_sets(result) == as_sets(expected)


def test_windows_may_overlap_and_are_clamped_to_the_keys(target):
    windows = [(0, 600), (7, 500), (7, 300), (130, 9999), (-5, 90), (50, 20), (600, 700)]
    queries, keys, weights = whole_inputs(len(windows), 4, 32, 600, BF16)
    options = sizes(32, 4, 40)
    bounds = torch.tensor(windows).unbind(1)
    result = target.run(
        hisa.hisa_select_windows,
        *(queries, keys, weights, *bounds),
        **options,
        packed_indices=True,
        sorted=True,
    )
    for q, (start, stop) in enumerate(windows):
        row = expected_row(queries, weights, q, keys[max(start, 0) : stop], None, options)
        assert torch.equal(result[q], torch.where(row < 0, row, row + max(start, 0)))


@pytest.mark.parametrize(("page_size", "block_size"), [(64, 128), (128, 32), (24, 16)])
def test_paged_sequences(target, page_size, block_size):
    width = 1152 // page_size
    queries, keys, weights = whole_inputs(7, 4, 128, 3 * 1152, target.narrowest)
    keys, scales = keys.view(-1, page_size, 128), powers_of_two(3 * width, page_size)
    table = torch.randperm(3 * width, generator=torch.Generator().manual_seed(3)).view(3, width)
    lengths, options = [1000, 5000, -4], sizes(block_size, 4, 50)
    owners, positions = [1, 0, 0, 2, -1, 3, 1], [9999, 9999, 640, 5, 5, 5, 700]
    # Entries that no length reaches are never read.
    listed = table.clone()
    listed[0, -1], listed[2] = 2**31 - 1, -1
    result = target.run(
        hisa.hisa_select_paged,
        *(queries, paged(target, keys, scales), weights, listed, int32(lengths), int32(positions)),
        query_sequences=int32(owners),
        **options,
    )
    for q, (s, position) in enumerate(zip(owners, positions, strict=True)):
        seen = min(position + 1, lengths[s]) if s in (0, 1) else 0
        pages = table[s % 3]
        its_keys = keys.float()[pages].flatten(0, 1)[:seen].to(keys.dtype)
        row = expected_row(queries, weights, q, its_keys, scales[pages].flatten()[:seen], options)
        assert as_sets(result[q : q + 1]) == as_sets(row[None])


def test_a_page_outside_the_cache_reads_the_nearest(target):
    queries, keys, weights = whole_inputs(1, 4, 128, 128, BF16)
    cache = paged(target, keys.view(2, 64, 128))
    wild, tame = (
        target.run(
            hisa.hisa_select_paged, queries, cache, weights, table, int32([320]), **sizes(64, 3, 20)
        )
        for table in (int32([[-9, 2, 0, 2**31 - 1, 0]]), int32([[0, 1, 0, 1, 0]]))
    )
    assert torch.equal(wild, tame)


def test_decoding_with_rejected_drafts(target):
    queries, stream, weights = whole_inputs(4, 4, 128, 4000, target.narrowest)
    all_scales, options = powers_of_two(4000), sizes(64, 3, 30)
    cache = paged(target, torch.full((16, 64, 128), 448.0).to(stream.dtype), torch.ones(16, 64))
    table = torch.randperm(16, generator=torch.Generator().manual_seed(4)).view(2, 8).int()
    state = target.served(
        lambda: hisa.DecodeState(
            cache,
            target.put(table),
            target.put(int32([0, 0])),
            block_size=64,
            backend=target.backend,
        )
    )
    held, fresh = [[], []], iter(range(4000))
    # Each step has the tokens to add to both sequences, and how many of them each rejects.
    for added, rejected in [(190, (0, 61)), (1, (0, 0)), (3, (4, 0)), (70, (0, 9)), (130, (0, 0))]:
        new = torch.tensor([[next(fresh) for _ in range(added)] for _ in held])
        state.append(target.put(stream.float()[new].to(stream.dtype)), target.put(all_scales[new]))
        held = [old + more for old, more in zip(held, new.tolist(), strict=True)]
        positions = int32([len(held[q // 2]) - 2 + q % 2 for q in range(4)])
        inputs = [target.put(each) for each in (queries, weights, positions)]
        result = target.served(lambda inputs=inputs: state.select(*inputs, top_m=3, top_k=30)).cpu()
        for q, position in enumerate(positions.tolist()):
            seen = held[q // 2][: position + 1]
            keys = stream.float()[seen].to(stream.dtype)
            row = expected_row(queries, weights, q, keys, all_scales[seen], options)
            assert as_sets(result[q : q + 1]) == as_sets(row[None])
        state.lengths -= target.put(int32(rejected))
        held = [each[: len(each) - count] for each, count in zip(held, rejected, strict=True)]


def test_decode_pools_only_what_changed(target):
    queries, weights = torch.ones(1, 1, 128, dtype=BF16), torch.ones(1, 1)
    keys = torch.zeros(4, 64, 128, dtype=BF16)
    keys[1] = 1
    cache = paged(target, keys)
    table, lengths = target.put(int32([[0, 1, 2, 3]])), target.put(int32([256]))
    state = target.served(
        lambda: hisa.DecodeState(cache, table, lengths, block_size=64, backend=target.backend)
    )

    def best():
        inputs = map(target.put, (queries, weights))
        return target.served(lambda: state.select(*inputs, top_m=3, top_k=1)).item()

    cache.keys[2] = 2
    state.update(64)
    assert best() == 64
    state.update(65)
    assert best() == 128


@pytest.mark.parametrize(
    ("owners", "seen"), [(None, [7, 8, 15, 16]), ([1, 0, 1, 1], [14, 8, 15, 16])]
)
def test_paged_queries_are_the_last_tokens_of_their_sequences(target, owners, seen):
    queries, keys, weights = whole_inputs(4, 4, 32, 32, BF16)
    result = target.run(
        hisa.hisa_select_paged,
        *(queries, paged(target, keys.view(2, 16, 32)), weights, int32([[0], [1]]), int32([8, 99])),
        query_sequences=owners and int32(owners),
        **sizes(8, 2, 16),
    )
    assert [sorted(set(row) - {-1}) for row in result.tolist()] == [list(range(n)) for n in seen]


def test_a_cache_views_pages_that_lie_apart_and_skips_padding(target):
    whole = target.put(torch.zeros(3, 2, 4, 20, dtype=torch.uint8))
    cache = hisa.PagedKeyCache.from_bytes(whole[:, 1], page_size=4, head_dim=8, dtype=BF16)
    written = (int32([-1, 5]), torch.ones(2, 8, dtype=BF16), torch.tensor([7.0, 3.0]))
    cache.write(*map(target.put, written))
    page = whole[1, 1].cpu().flatten()
    assert page[16:32].view(BF16).tolist() == [1] * 8
    assert page[64:].view(torch.float32).tolist() == [0, 3, 0, 0]
    assert whole.cpu().count_nonzero() == page.count_nonzero()
