"""Tests that a server's PyTorch settings, and its ways of updating a state, change no result."""

import pytest
import torch

from piton import hisa

SIZES = {"block_size": 16, "top_m": 8, "top_k": 32}


@pytest.fixture
def inputs():
    return torch.randn(8, 4, 32), torch.randn(999, 32), torch.randn(8, 4)


def state_of(length):
    cache = hisa.PagedKeyCache(torch.randn(4, 16, 32))
    lengths = torch.tensor([length], dtype=torch.int32)
    return hisa.DecodeState(cache, torch.arange(4).int()[None], lengths, block_size=4)


def test_the_reference_stays_in_fp32_under_autocast(inputs):
    with torch.autocast("cpu"):
        selected = hisa.hisa_reference(*inputs, **SIZES)
    hisa.check_selection(selected, *inputs, **SIZES, sorted=True)


def test_the_default_device_does_not_matter(inputs):
    state = state_of(40)
    with torch.device("meta"):
        hisa.check_selection(hisa.hisa_select(*inputs, **SIZES), *inputs, **SIZES)
        state.append(inputs[1][None, :2])
    assert state.lengths.tolist() == [42]


def test_assigning_new_lengths_drops_tokens(inputs):
    state = state_of(40)
    state.lengths = state.lengths - 30
    row = state.select(inputs[0][:1], inputs[2][:1], top_m=99, top_k=40)[0]
    assert sorted(row[row >= 0].tolist()) == list(range(10))


def test_the_reference_takes_a_transposed_column_of_keys(inputs):
    args = inputs[0][..., :1], torch.randn(1, 999).t(), inputs[2]
    hisa.check_selection(hisa.hisa_select(*args, **SIZES, backend="reference"), *args, **SIZES)
