"""Tests loop bounds that are known only at run time."""

import pytest
import torch
import triton
import triton.language as tl

from values.harness import npu, poisoned


@triton.jit
def _count(out, n, FLATTEN: tl.constexpr):
    counter, tile = 7, tl.full((2,), 7, tl.int32)
    for _ in tl.range(3, flatten=FLATTEN):
        for _inner in range(4, n):
            counter += 1
            tile += 1
    tl.store(out, counter)
    tl.store(out + 1 + tl.arange(0, 2), tile)


@pytest.mark.parametrize("flatten", [False, True])
@pytest.mark.parametrize(("n", "expected"), [(2, 7), (4, 7), (6, 13), (-(2**31), 7)])
def test_zero_iterations_leave_carried_values_unchanged(n, expected, flatten):
    out = poisoned(3, torch.int32)
    _count[(1,)](out, n, flatten)
    assert out.tolist() == [expected] * 3


@triton.jit
def _digits(out, start, stop, step):
    number = tl.cast(0, tl.int64)
    for i in range(start, stop, step):
        number = number * 10 + i % 10
    tl.store(out, number)


@triton.jit
def _digits_by_constant(out, start, stop, STEP: tl.constexpr):
    _digits(out, start, stop, STEP)


@pytest.mark.parametrize("kernel", [_digits, _digits_by_constant], ids=["run-time", "constant"])
@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ((7, 0, -3), 741),
        ((7, 1, -3), 74),
        ((0, 7, -3), 0),
        ((2, 9, 3), 258),
        ((2**40, 2**40 + 3, 2), 68),
        ((2**31 - 5, 2**31 - 1, 3), 36),
    ],
)
def test_steps(kernel, bounds, expected):
    out = poisoned(1, torch.int64)
    kernel[(1,)](out, *bounds)
    assert out.item() == expected


def test_a_variable_that_starts_as_an_alias_is_still_carried():
    @triton.jit
    def rotate(x):
        a = tl.load(x)
        b = tl.load(x + 1)
        c = b
        for _ in range(2):
            a, c, b = b, a, c
        tl.store(x + 2, b)

    x = npu([1, 2, 0])
    rotate[(1,)](x)
    assert x.tolist() == [1, 2, 1]


@triton.jit
def _two_products(a, b, out, times, HOW: tl.constexpr):
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    x, y = tl.load(a + at), tl.load(b + at)
    one, other = tl.dot(x, y), tl.dot(y, x)
    if HOW == "swap":
        if times > 0:
            one, other = other, one
    elif HOW == "choose":
        if times > 0:
            one = tl.dot(x, x, other)
    else:
        for _ in range(times):
            one, other = tl.dot(x, x, other), one
    tl.store(out + at, one)
    if HOW != "choose":
        tl.store(out + 256 + at, other)


@pytest.mark.parametrize("times", [0, 3])
@pytest.mark.parametrize("how", ["swap", "choose", "rotate"])
def test_accumulators_may_be_swapped(how, times):
    a, b = torch.randint(-3, 4, (2, 16, 16)).float()
    one, other = a @ b, b @ a
    if how == "swap" and times:
        one, other = other, one
    if how == "choose":
        one, other = other + a @ a if times else one, torch.zeros(16, 16)
    for _ in range(times if how == "rotate" else 0):
        one, other = other + a @ a, one
    out = torch.zeros(2, 16, 16, device="npu")
    _two_products[(1,)](a.npu(), b.npu(), out, times, how)
    assert torch.equal(out.cpu(), torch.stack([one, other]))
