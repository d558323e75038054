"""Tests `tl.reduce` of (value, index) pairs, which Triton-Ascend recognises by the comparisons."""

import linecache
import math

import pytest
import torch
import triton
import triton.language as tl

import piton
from support import at_release_1_1
from values.harness import assert_same, npu, poisoned

pytestmark = pytest.mark.filterwarnings("error::piton.SemanticsWarning")

ROW = torch.tensor([3, -2, 9, 4, 9, -2, 6, 0])


@triton.jit
def _pick(first, v, i, w, j):
    return tl.where(first, v, w), tl.where(first, i, j)


@triton.jit
def first_max(v, i, w, j):
    return _pick((v > w) | ((v == w) & (i < j)), v, i, w, j)


@triton.jit
def last_max(v, i, w, j):
    return _pick((v > w) | ((v == w) & (i > j)), v, i, w, j)


@triton.jit
def last_min(v, i, w, j):
    return _pick(((v == w) & (i > j)) | (v < w), v, i, w, j)


@triton.jit
def first_max_from_the_other_side(v, i, w, j):
    if (w > v) | ((w == v) & (j < i)):
        v, i = w, j
    return v, i


@triton.jit
def first_min_by_minimum(v, i, w, j):
    return tl.minimum(v, w), tl.where((v < w) | ((v == w) & (i < j)), i, j)


@triton.jit
def min_with_nan(v, i, w, j):
    """This combiner is Inductor's, with a value that is computed only for its type."""
    first = (v < w) | ((v == w) & (i < j))
    if (v + tl.zeros((1,), tl.int1)).dtype.is_floating():
        first |= (v != v) & ~(w != w)
    return _pick(first, v, i, w, j)


@triton.jit
def negated(v, i, w, j):
    return _pick(~(v > w), v, i, w, j)


@triton.jit
def swapped(v, i, w, j):
    return _pick(w > v, v, i, w, j)


@triton.jit
def ties_tested_first(v, i, w, j):
    is_tie, is_larger = v == w, v > w
    return _pick(is_larger | (is_tie & (i < j)), v, i, w, j)


@triton.jit
def ties_the_other_way(v, i, w, j):
    return _pick((v > w) | ((v == w) & (j < i)), v, i, w, j)


@triton.jit
def largest_magnitude(v, i, w, j):
    return _pick(tl.abs(v) > tl.abs(w), v, i, w, j)


@triton.jit
def max_and_total(v, i, w, j):
    return tl.where(v > w, v, w), i + j


@triton.jit
def not_strict(v, i, w, j):
    return _pick(v <= w, v, i, w, j)


def _assert_best(x, combiner, position, start=0):
    @triton.jit
    def kernel(x, value, index, N: tl.constexpr, START: tl.constexpr):
        at = tl.arange(0, N)
        pair = tl.reduce((tl.load(x + at), START + at), 0, combiner)
        tl.store(value, pair[0])
        tl.store(index, pair[1])

    value, index = poisoned((), x.dtype), poisoned((), torch.int32)
    kernel[(1,)](npu(x), value, index, len(x), start)
    assert_same(value, x[position])
    assert index.item() == position


def _name(value):
    return getattr(value, "__name__", None)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
@pytest.mark.parametrize(
    ("combiner", "position"),
    [
        (first_max, 2),
        (last_max, 4),
        (last_min, 5),
        (first_max_from_the_other_side, 2),
        (first_min_by_minimum, 1),
    ],
    ids=_name,
)
def test_combiners_that_triton_ascend_recognises_correctly(combiner, position, dtype):
    _assert_best(ROW.to(dtype), combiner, position)


def test_nan_wins_if_the_combiner_says_so():
    _assert_best(torch.tensor([3, 1, math.nan, 2]), min_with_nan, 2)


@pytest.mark.parametrize(("combiner", "position"), [(first_max, 2), (last_max, 4)], ids=_name)
@at_release_1_1
def test_the_result_is_the_position_and_the_author_is_told(combiner, position):
    with pytest.warns(piton.SemanticsWarning, match="position along the axis"):
        _assert_best(ROW.float(), combiner, position, start=100)


@pytest.mark.parametrize(
    ("combiner", "taken_for"),
    [
        (negated, "argmax with ties to the left"),
        (swapped, "argmax with ties to the left"),
        (ties_tested_first, "argmin with ties to the right"),
        (ties_the_other_way, "argmax with ties to the left"),
        (largest_magnitude, "argmax"),
        (max_and_total, "argmax"),
    ],
    ids=_name,
)
def test_combiners_that_triton_ascend_misreads_are_refused(combiner, taken_for):
    with pytest.raises(piton.UnsupportedError, match=taken_for) as raised:
        _assert_best(ROW.float(), combiner, 0)
    assert "tl.reduce" in linecache.getline(raised.value.file, raised.value.line)


def test_a_combiner_that_triton_ascend_does_not_match_runs_as_written():
    with pytest.warns(piton.SemanticsWarning, match="would not compile"):
        _assert_best(ROW.float(), not_strict, 1)
