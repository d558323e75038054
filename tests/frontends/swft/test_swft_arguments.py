"""Tests arguments and containers that could give a kernel other data than its author meant."""

import types

import numpy as np
import pytest
from swft.api import (
    arange,
    mgr_sort,
    move_to_scalar,
    move_to_ub,
    slice_to_ub,
    vadd,
    vadds,
    vexp,
    vmrgsort4,
)
from swft.core import Scalar, dynamic_loop, native_jit
from swft_support import floats, gm, run, zeros

import piton
from support import profiled


def copy(x, out):
    out.load(move_to_ub(x))


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (list, list),
        (lambda pair: dict(enumerate(pair)), dict.values),
        (lambda pair: types.SimpleNamespace(pair=pair), lambda held: held.pair),
    ],
)
def test_each_call_uses_the_tensors_in_its_own_container(pack, unpack):
    kernel = native_jit(1)(lambda held: copy(*unpack(held)))
    for seed in range(2):
        x, out = floats(16, seed=seed), gm(zeros(16))
        kernel(pack([gm(x), out]))
        out.sync_device_to_host()
        np.testing.assert_array_equal(out.as_numpy(), x)


def test_a_compiled_kernel_follows_the_chip(tmp_path):
    (tmp_path / "slow.toml").write_text('format = 1\nextends = "310P3"\nclock_mhz = 100\n')
    kernel, args = native_jit(1)(copy), [gm(zeros(16)), gm(zeros(16))]
    usual = profiled(lambda: kernel(*args))
    slow = profiled(lambda: kernel(*args), chip=str(tmp_path / "slow.toml"))
    assert slow.duration_us > usual.duration_us


def test_an_array_may_have_either_byte_order():
    x = np.arange(16, dtype=">f4")
    np.testing.assert_array_equal(run(copy, x, np.zeros(16, ">f4")), x)


def test_a_loop_cannot_carry_an_item_of_a_dict():
    def kernel(x, out):
        state = {"sum": slice_to_ub(x, [0], [16])}
        for i in dynamic_loop(4):
            state["sum"] = vadd(state["sum"], slice_to_ub(x, [i * 16], [16]))
        out.load(state["sum"])

    with pytest.raises(piton.InvalidInputError, match="loop reads an item of `state`"):
        run(kernel, floats(64), zeros(16))


def test_an_item_that_a_branch_replaces_is_usable_only_inside_it():
    def kernel(x, flag, after, out):
        tiles = [move_to_ub(x)]
        if move_to_scalar(flag) > 0:
            tiles[0] = vadds(tiles[0], 5)
            out.load(tiles[0])
        if after:
            out.load(tiles[0])

    x, flag = floats(16), np.ones(1, np.int32)
    np.testing.assert_array_equal(run(kernel, x, flag, False, zeros(16)), x + np.float16(5))
    with pytest.raises(piton.InvalidInputError, match="branch replaced this item of `tiles`"):
        run(kernel, x, flag, True, zeros(16))


@pytest.mark.parametrize(
    ("kernel", "complaint"),
    [
        (lambda x: x[3, -1], "index -1 is negative"),
        (lambda x: x[4:8][-2:0], "index -2 is negative"),
        (lambda x: x[1:"a"], "must be an integer"),
        (lambda x: x.load(move_to_ub(x), {"transpose": [1.0]}), "cannot follow attr"),
        (lambda x: arange(10**30), "does not fit INT32"),
        (lambda x: Scalar("FP32", 10**400), "not a value of type FP32"),
        (lambda x: vmrgsort4(None), "takes a Tensor"),
        (lambda x: mgr_sort(x, x, x, x, 16, "a"), "must be an integer"),
    ],
)
def test_a_bad_argument_is_named_on_its_line(kernel, complaint):
    with pytest.raises(piton.Error, match=complaint) as caught:
        run(kernel, floats(16, 16), rewrite=False)
    assert (caught.value.file, caught.value.line) == (__file__, kernel.__code__.co_firstlineno)


def test_native_jit_must_be_called():
    with pytest.raises(piton.InvalidInputError, match="native_jit must be called"):
        native_jit(copy)


def test_no_finding_blames_the_cube_that_shares_a_vector_kernels_core():
    def kernel(x, out):
        for i in dynamic_loop(50):
            out[i].load(vexp(vexp(vexp(vexp(move_to_ub(x[i]))))))

    launch = profiled(lambda: run(kernel, zeros(50, 4096), zeros(50, 4096)))
    assert launch.pipes["aic.vector"]["busy"] > 0.5
    assert launch.findings and not any("cube" in finding["id"] for finding in launch.findings)
