"""Tests empty grids, tiles that do not fit, and the side effects of autotuning."""

import contextlib

import pytest
import torch
import triton
import triton.language as tl

import piton
from values.harness import assert_same, npu, poisoned


@triton.jit
def _increment(x):
    tl.store(x, tl.load(x) + 1)


@pytest.mark.parametrize("observer", [contextlib.nullcontext, piton.profile])
def test_an_empty_grid_does_nothing(observer):
    x = npu([0.0])
    with observer():
        for grid in [(1,), (0,), (2, 0), (3, 2, 0), (1,)]:
            _increment[grid](x)
    assert x.tolist() == [2]


@triton.jit
def _double(x, out, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i) * 2)


def test_an_overflow_gives_its_location_and_sizes():
    with pytest.raises(piton.CapacityError) as raised:
        _double[(1,)](npu(torch.ones(65536)), poisoned(65536), 65536)
    error = raised.value
    assert (error.kernel, error.file, error.memory) == ("_double", __file__, "UB")
    assert error.line == _double.fn.__code__.co_firstlineno + 3
    assert (error.needed, error.available) == (256 * 1024, 192 * 1024)


def test_autotune_skips_a_tile_that_overflows():
    configs = [triton.Config({"BLOCK": block}) for block in (65536, 1024)]
    x, out = torch.randn(65536), poisoned(65536)
    triton.autotune(configs, key=[])(_double)[lambda meta: (65536 // meta["BLOCK"],)](npu(x), out)
    assert_same(out, x * 2)


@triton.jit
def _accumulate(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(y, tl.sum(tl.load(x + i, i < n)))


@pytest.mark.parametrize("undo", ["reset_to_zero", "restore_value"])
def test_autotune_trials_leave_nothing_behind(undo):
    configs = [triton.Config({"BLOCK": block}) for block in (32, 64)]
    tuned = triton.autotune(configs, key=["n"], **{undo: ["y"]})(_accumulate)
    for _ in range(2):
        y = npu([0.0])
        tuned[lambda meta: (triton.cdiv(100, meta["BLOCK"]),)](npu(torch.ones(100)), y, 100)
        assert y.tolist() == [100]
