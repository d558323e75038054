"""Tests HISA on seeded random inputs against the reference."""

import os
import random

import pytest
import torch
from hisa_support import FP8, as_sets, random_inputs, sizes, whole_inputs

from piton import hisa

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16


def random_shape(seed):
    draw = random.Random(seed)
    return (
        draw.randint(1, 9),
        draw.choice([1, 2, 5, 16, 32, 64, 70]),
        draw.choice([1, 3, 16, 40, 64, 128, 200]),
        draw.randint(1, 1500),
        draw.choice([1, 2, 3, 8, 16, 24, 64, 100, 128, 256]),
        draw.randint(2, 12),
        draw.choice([1, 7, 32, 100, 600]),
        draw.choice([F32, F16, BF16]),
    )


# Q, H, D, L, block_size, top_m, top_k and dtype.
SHAPES = [
    (8, 2, 16, 64, 8, 4, 16, F32),
    (5, 64, 128, 20_000, 128, 64, 2048, BF16),
    (3, 32, 128, 3000, 64, 12, 300, F16),
    *map(random_shape, range(int(os.environ.get("HISA_RANDOM_SHAPES", "3")))),
]


def positions_for(count, length):
    """Returns query positions, of which the last sees every token."""
    positions = torch.randint(-2, length + 3, (count,), generator=torch.Generator().manual_seed(1))
    positions[-1] = length - 1
    return positions


@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: "-".join(map(str, shape)))
def test_differs_from_the_reference_only_within_rounding(target, shape):
    inputs = (*random_inputs(*shape[:4], shape[-1]), positions_for(shape[0], shape[3]))
    options = sizes(*shape[4:7])
    hisa.check_selection(target.run(hisa.hisa_select, *inputs, **options), *inputs, **options)


@pytest.mark.parametrize(
    "shape",
    [
        (6, 3, 16, 700, 16, 9, 50),
        (2, 2, 16, 23_000, 32, 600, 1500),  # several rounds of tokens
        (2, 2, 16, 9000, 1, 100, 40),  # several rounds of blocks
        (2, 2, 16, 12_000, 4, 2500, 3000),  # top_m and top_k too large to fuse
    ],
    ids=str,
)
def test_exact_scores_give_the_reference_row_for_row(target, shape):
    inputs = (*whole_inputs(*shape[:4], BF16), positions_for(shape[0], shape[3]))
    inputs[1][5::97] = torch.nan
    options = sizes(*shape[4:])
    expected = hisa.hisa_reference(*inputs, **options)
    assert torch.equal(target.run(hisa.hisa_select, *inputs, **options, sorted=True), expected)


def test_is_dsa_when_top_m_covers_all_blocks(target):
    queries, keys, weights = inputs = whole_inputs(4, 4, 32, 500, F16)
    scores = torch.einsum("qhd,ld->qhl", queries.float(), keys.float()).relu()
    scores = (scores * weights[..., None]).sum(1)
    expected = as_sets(scores.sort(descending=True, stable=True).indices[:, :60])
    assert as_sets(hisa.dsa_reference(*inputs, top_k=60)) == expected
    assert as_sets(target.run(hisa.dsa_select, *inputs, top_k=60)) == expected
    for top_m in (16, 10**12):
        assert as_sets(target.run(hisa.hisa_select, *inputs, **sizes(32, top_m, 60))) == expected


@pytest.mark.parametrize("narrow_queries", [True, False])
def test_scaled_keys(target, narrow_queries):
    queries, keys, weights = random_inputs(4, 32, 128, 2500, target.narrowest)
    inputs = (queries if narrow_queries else queries.to(BF16), keys, weights.to(BF16))
    options = sizes(128, 6, 200) | {"key_scales": torch.linspace(0, 40, 2500).sin().abs()}
    result = target.run(hisa.hisa_select, *inputs, **options)
    hisa.check_selection(result, *inputs, **options, rounding=target.rounding(keys.dtype))


def test_every_fp8_value(target):
    if target.narrowest != FP8:
        pytest.skip("the device has no fp8")
    keys = torch.zeros(256, 128, dtype=torch.uint8)
    keys[:, 0] = torch.arange(256)
    queries = torch.zeros(1, 2, 128)
    queries[0, :, 0] = torch.tensor([1, -1])
    inputs = (queries.to(FP8), keys.view(FP8), torch.tensor([[1.0, -1.0]]))
    result = target.run(hisa.dsa_select, *inputs, top_k=256, sorted=True)
    assert torch.equal(result, hisa.dsa_reference(*inputs, top_k=256))


def test_no_choice_depends_on_a_hidden_token(target):
    queries, keys, weights = random_inputs(3, 4, 32, 600, BF16)
    positions = torch.tensor([130, 300, 333])
    spoilt = keys.clone()
    spoilt[334:] = torch.nan
    first, second = (
        target.run(hisa.hisa_select, queries, each, weights, positions, **sizes(16, 5, 30))
        for each in (keys, spoilt)
    )
    assert torch.equal(first, second)


def test_views_and_extreme_positions(target):
    queries, keys, weights = whole_inputs(8, 4, 64, 600, BF16)
    positions = torch.tensor([2**40, 0, -(2**40), 0, 2**63 - 1, 0, 2**31 - 1, 0])

    def views(queries, keys, weights, positions):
        return queries[::2, :, :32], keys[:, 32:], weights[1::2], positions[::2]

    inputs = (queries, keys, weights, positions)
    result = target.run(hisa.hisa_select, *views(*map(target.put, inputs)), **sizes(16, 5, 30))
    assert as_sets(result) == as_sets(hisa.hisa_reference(*views(*inputs), **sizes(16, 5, 30)))
    assert result.min(1).values.ge(0).tolist() == [True, False, True, True]


@pytest.mark.parametrize(("count", "length"), [(0, 10), (3, 0)])
def test_empty_inputs(target, count, length):
    result = target.run(
        hisa.hisa_select, *random_inputs(count, 2, 16, length, BF16), **sizes(4, 2, 5)
    )
    assert result.tolist() == [[-1] * 5] * count
