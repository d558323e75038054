"""`--check` reports the lanes outside a block pointer's declared shape that reach a result."""

import pytest
import torch
import triton
import triton.language as tl

import piton
from support import line_of


@pytest.fixture(autouse=True)
def _checked(turn_on_check):
    turn_on_check()


def matrix():
    """Eight rows of six. A block of 4 by 8 runs into the next row, but not out of the tensor."""
    return torch.arange(48.0).reshape(8, 6).npu()


@triton.jit
def row_sums(x, out, first, CHECKED: tl.constexpr, DISCARDS: tl.constexpr = False):
    window = tl.make_block_ptr(x, (8, 6), (6, 1), (1, first), (4, 8), (1, 0))
    tile = tl.load(window, boundary_check=CHECKED, padding_option="zero")  # the load
    if DISCARDS:
        tile = tl.where(tl.arange(0, 8)[None, :] < 6, tile, 0.0)
    tl.store(out + tl.arange(0, 4), tl.sum(tile, 1))


@pytest.mark.parametrize(("first", "checked"), [(0, ()), (0, (0,)), (-2, (0,))])
def test_a_load_that_runs_into_another_row(first, checked):
    with pytest.raises(piton.UndefinedValueError, match="outside the shape") as caught:
        row_sums[(1,)](matrix(), torch.zeros(4).npu(), first, checked)
    assert caught.value.line == line_of(row_sums, "the load")


@pytest.mark.parametrize(("checked", "discards"), [((1,), False), ((0, 1), False), ((), True)])
def test_lanes_that_are_checked_or_discarded_are_no_fault(checked, discards):
    x, out = matrix(), torch.zeros(4).npu()
    row_sums[(1,)](x, out, 0, checked, discards)
    assert torch.equal(out, x[1:5].sum(1))


@triton.jit
def fill(x, rows, trips, CHECKED: tl.constexpr):
    window = tl.make_block_ptr(x, (rows, 6), (6, 1), (0, 0), (2, 8), (1, 0))
    for _ in range(trips):
        tl.store(window, tl.full((2, 8), -1.0, tl.float32), boundary_check=CHECKED)  # the store
        window = tl.advance(window, (2, 0))


def test_a_store_that_a_loop_advances_past_the_shape():
    fill[(1,)](matrix(), 4, 2, (1,))
    with pytest.raises(piton.UndefinedValueError, match=r"x\[18\].*outside the shape") as caught:
        fill[(1,)](matrix(), 3, 2, (1,))
    assert caught.value.line == line_of(fill, "the store")


def test_a_checked_store_stays_within_the_shape():
    x = matrix()
    fill[(1,)](x, 3, 2, (0, 1))
    assert torch.equal(x[3:], matrix()[3:]) and (x[:3] == -1).all()
