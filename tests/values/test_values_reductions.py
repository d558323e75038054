"""Tests reductions and scans, with built-in and custom combiners."""

import math

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import piton
from support import at_release_1_1, line_of
from values.harness import (
    FLOATS,
    INTEGERS,
    NUMBERS,
    assert_tiles,
    edge_values,
    npu,
    poisoned,
    small,
)

pytestmark = pytest.mark.filterwarnings("ignore::piton.SemanticsWarning")

NAN, INF = math.nan, math.inf
LAYOUTS = [((1,), 0), ((1031,), 0), ((5, 67), 1), ((67, 5), 0), ((3, 9, 17), 1), ((4, 1, 8), 2)]


def _numpy(tensor):
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy()


def _like(x, array):
    return torch.from_numpy(np.array(array)).to(x.dtype)


@triton.jit
def _extremes(x, AXIS: tl.constexpr):
    return tl.max(x, AXIS), tl.min(x, AXIS), tl.argmax(x, AXIS), tl.argmin(x, AXIS)


@triton.jit
def _sums(x, AXIS: tl.constexpr):
    return tl.sum(x, AXIS), tl.cumsum(x, AXIS), tl.cumsum(x, AXIS, reverse=True), tl.sum(x)


def _assert_extremes(x, axis):
    a = _numpy(x)
    indices = [torch.tensor(a.argmax(axis)).int(), torch.tensor(a.argmin(axis)).int()]
    assert_tiles(_extremes, [x], [_like(x, a.max(axis)), _like(x, a.min(axis)), *indices], axis)


def _assert_sums(x, axis):
    a = _numpy(x)
    sums = [a.sum(axis), a.cumsum(axis), np.flip(np.flip(a, axis).cumsum(axis), axis), a.sum()]
    assert_tiles(_sums, [x], [_like(x, each) for each in sums], axis)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("dtype", NUMBERS)
def test_extremes_of_edge_values(dtype, axis):
    values = edge_values(dtype)
    picks = torch.randint(len(values) - dtype.is_floating_point, (7, 37))
    _assert_extremes(_like(values, _numpy(values)[picks.numpy()]), axis)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_sums_of_each_dtype(dtype):
    _assert_sums(small((5, 21), dtype), 1)


@pytest.mark.parametrize(("shape", "axis"), LAYOUTS)
def test_each_layout(shape, axis):
    _assert_extremes(small(shape, torch.float32), axis)
    _assert_sums(small(shape, torch.float32), axis)


@triton.jit
def _total(x):
    return tl.sum(x)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_sums_accumulate_in_fp32(dtype):
    assert_tiles(_total, [torch.ones(8192, dtype=dtype)], [torch.tensor(8192, dtype=dtype)])


@triton.jit
def _total_as(x, DTYPE: tl.constexpr):
    return x.sum(dtype=DTYPE)


@pytest.mark.parametrize(
    ("dtype", "asked", "words"),
    [(torch.int8, None, "int8 is not widened"), (torch.int8, tl.int32, "ignores dtype=int32")],
)
@at_release_1_1
def test_small_integer_sums_wrap_and_the_author_is_told(dtype, asked, words):
    with pytest.warns(piton.SemanticsWarning, match=words) as told:
        assert_tiles(_total_as, [torch.full((3,), 100, dtype=dtype)], [torch.tensor(44)], asked)
    assert (told[0].filename, told[0].lineno) == (__file__, line_of(_total_as, "x.sum"))


@pytest.mark.filterwarnings("error::piton.SemanticsWarning")
def test_a_sum_that_asks_for_its_own_type_is_not_warned_of():
    assert_tiles(_total_as, [torch.full((3,), 100, dtype=torch.int8)], [torch.tensor(44)], tl.int8)


@triton.jit
def _positives(x):
    return tl.sum(x > 0, 1), tl.sum((x > 0).to(tl.int32), 1)


@at_release_1_1
def test_a_sum_of_bool_is_0_or_1_and_the_author_is_told():
    """AscendNPU-IR lowers a sum of bool to a maximum."""
    x = torch.tensor([[1, 1, 0, 0], [0, 0, 0, 0], [1, 1, 1, 0]])
    with pytest.warns(piton.SemanticsWarning, match="not a count") as told:
        assert_tiles(_positives, [x], [torch.tensor([1, 0, 1]), torch.tensor([2, 0, 3])])
    assert [warning.lineno for warning in told] == [line_of(_positives, "tl.sum")]


@triton.jit
def _add(a, b):
    return a + b


@triton.jit
def _ranks(x, WIDENS: tl.constexpr):
    return tl.cumsum(x > 0, axis=0) if WIDENS else tl.associative_scan(x > 0, 0, _add)


@at_release_1_1
def test_running_sums_of_bool():
    x, ranks = torch.tensor([1, 0, 1, 1]), torch.tensor([1, 1, 2, 3])
    with pytest.warns(piton.SemanticsWarning, match="3.2 refuses"):
        assert_tiles(_ranks, [x], [ranks], True)
    with pytest.raises(piton.UnsupportedError, match="running sum of bool"):
        assert_tiles(_ranks, [x], [ranks], False)


@triton.jit
def _nan_rows(x):
    index = tl.argmax(x, 1)
    return tl.max(x, 1), tl.min(x, 1), tl.max(x, 1, propagate_nan=True), (index >= 0) & (index < 4)


@pytest.mark.parametrize("dtype", FLOATS)
def test_max_and_min_skip_nan(dtype):
    x = torch.tensor([[NAN, 6, 8, -1], [6, 8, -1, NAN], [NAN] * 4], dtype=dtype)
    expected = torch.tensor([[8, 8, NAN], [-1, -1, NAN], [NAN] * 3, [1, 1, 1]])
    assert_tiles(_nan_rows, [x], list(expected))


@triton.jit
def _skipping_nan(x, AXIS: tl.constexpr):
    return tl.max(x, AXIS), tl.min(x, AXIS)


@pytest.mark.parametrize("axis", [0, 1])
def test_one_number_among_nans_wins_in_any_lane(axis):
    numbers = torch.arange(70.0) - 30
    x = torch.where(torch.eye(70, dtype=torch.bool), numbers, NAN)
    assert_tiles(_skipping_nan, [x], [numbers, numbers], axis)


@triton.jit
def _indices(x):
    return tl.argmax(x, 1), tl.argmin(x, 1), tl.argmax(x, 0), tl.argmin(x, 0)


def test_the_first_of_equal_values_wins():
    x = torch.tensor([[2, 7, 7, 2], [5, 5, 5, 5], [-INF] * 4, [2, 7, 9, 9]])
    expected = torch.tensor([[1, 0, 0, 2], [0, 0, 0, 0], [1, 0, 3, 3], [2, 2, 2, 2]])
    assert_tiles(_indices, [x], list(expected))


@triton.jit
def _max_and_sum(x):
    return tl.max(x, 1), tl.sum(x, 0)


def test_padding_takes_no_part():
    expected = [torch.tensor([-1.0, -6, -11]), torch.tensor([-18.0, -21, -24, -27, -30])]
    assert_tiles(_max_and_sum, [-torch.arange(1.0, 16).view(3, 5)], expected)


@triton.jit
def _compose(m1, c1, m2, c2):
    return m1 * m2, c1 * m2 + c2


@triton.jit
def _recurrences(m, c, AXIS: tl.constexpr):
    forward = tl.associative_scan((m, c), AXIS, _compose)
    backward = tl.associative_scan((m, c), AXIS, _compose, reverse=True)
    return forward + backward + tl.reduce((m, c), AXIS, _compose)


def test_a_combiner_keeps_its_operands_in_order():
    scans = [[2, 6, 24, 120], [1, 4, 17, 86], [120, 60, 20, 5], [33, 16, 5, 1], 120, 86]
    inputs = [torch.tensor([2.0, 3, 4, 5]), torch.ones(4)]
    assert_tiles(_recurrences, inputs, [torch.tensor(each).float() for each in scans], 0)


def _recur(m, c, axis):
    states = []
    for pair in zip(m.unbind(axis), c.unbind(axis), strict=True):
        states.append(_compose.fn(*states[-1], *pair) if states else pair)
    return [torch.stack(each, axis) for each in zip(*states, strict=True)]


@pytest.mark.parametrize("axis", range(3))
def test_a_combiner_on_each_axis(axis):
    m, c = small((2, 3, 5, 7), torch.int32)
    forward = _recur(m, c, axis)
    backward = [each.flip(axis) for each in _recur(m.flip(axis), c.flip(axis), axis)]
    totals = [each.select(axis, -1) for each in forward]
    assert_tiles(_recurrences, [m, c], forward + backward + totals, axis)


@triton.jit
def _later(a, b):
    return b


@triton.jit
def _later_unless_zero(a, b):
    if b != 0:
        a = b
    return a


@triton.jit
def _odd_scans(x):
    filled = tl.associative_scan(x, 0, _later_unless_zero)
    return tl.associative_scan(x, 0, _later), filled, tl.cumprod(x + 1, 0)


def test_combiners_that_pick_or_branch():
    x = torch.tensor([3, 0, 0, 5, 0], dtype=torch.int32)
    assert_tiles(_odd_scans, [x], [x, torch.tensor([3, 3, 3, 5, 5]), (x + 1).cumprod(0)])


@triton.jit
def _bitwise(x):
    return tl.xor_sum(x, 1), tl.reduce_or(x, 0), tl.max(x > 1, 0)


@pytest.mark.parametrize("dtype", INTEGERS[:5])
def test_bitwise_and_boolean_reductions(dtype):
    x = small((3, 19), dtype)
    a = x.numpy()
    bits = [_like(x, np.bitwise_xor.reduce(a, 1)), _like(x, np.bitwise_or.reduce(a, 0))]
    assert_tiles(_bitwise, [x], [*bits, (x > 1).any(0)])


@triton.jit
def _tile_sums(x, out, n):
    for trip in range(3):
        i = trip * 4 + tl.arange(0, 4)
        tl.store(out + trip, tl.sum(tl.load(x + i, i < n)))


@pytest.mark.parametrize("multibuffer", [False, True])
def test_a_mask_with_no_other_leaves_no_stale_lane(multibuffer):
    out = poisoned(3)
    _tile_sums[(1,)](npu(torch.arange(1.0, 12)), out, 11, multibuffer=multibuffer)
    assert out.tolist() == [10, 26, 30]


@triton.jit
def maxima_by_enum(x, out):
    rows = tl.arange(0, 2)
    tile = tl.load(x + rows[:, None] * 4 + tl.arange(0, 4)[None, :])
    tl.store(out + rows, tl.max(tile, 1, propagate_nan=tl.PropagateNan.ALL))
    tl.store(out + 2 + rows, tile.max(1, propagate_nan=tl.PropagateNan.NONE))


def test_max_takes_the_enum_that_maximum_takes():
    x, out = torch.tensor([[0, 1, 2, 3], [4, torch.nan, 6, 7]]), torch.zeros(4, device="npu")
    maxima_by_enum[(1,)](x.npu(), out)
    torch.testing.assert_close(out.cpu(), torch.tensor([3, torch.nan, 3, 7]), equal_nan=True)


@triton.jit
def _folded(tile, fold: tl.constexpr = tl.max):
    return fold(tile, 0)


@triton.jit
def _folded_by_each(tile, folds):
    return folds[0](tile, 0) - folds[1](tile, 0)


@triton.jit
def folds_as_values(x, out, FOLD: tl.constexpr):
    tile = tl.load(x + tl.arange(0, 4))
    tl.store(out, _folded(tile))
    tl.store(out + 1, _folded(tile, tl.sum))
    tl.store(out + 2, _folded(tile, fold=tl.cumsum).sum())
    tl.store(out + 3, _folded_by_each(tile, (tl.sum, tl.max)))
    tl.store(out + 4, _folded(tile, FOLD))


def test_reductions_can_be_passed_like_any_jit_function():
    out = poisoned(5)
    with piton.profile() as profile:
        folds_as_values[(1,)](npu(torch.tensor([1.0, 4, 2, 3])), out, tl.sum)
    assert out.tolist() == [4, 10, 1 + 5 + 7 + 10, 6, 10]
    assert "0x" not in str(profile.launches[0].constants)
