"""Tests SWFT's slices, formats, views, the `multi_core` split, and the matmul path."""

import numpy as np
import pytest
from swft.api import (
    change_view,
    get_block_idx,
    insert_to_gm,
    mmad,
    move_to_l0A,
    move_to_l0B,
    move_to_l1,
    move_to_scalar,
    move_to_ub,
    nd_to_nz,
    nz_to_nd,
    slice_to_ub,
)
from swft.core import Scalar, Tensor, dynamic_loop
from swft_support import floats, gm, integers, packed, run, to_nz, zeros

from support import profiled
from swft import api

equal = np.testing.assert_array_equal


@pytest.mark.parametrize("length", [1, 3, 17, 154])
def test_slices_of_any_length(length):
    def kernel(x, out):
        row = get_block_idx()
        insert_to_gm(out, slice_to_ub(x, [row + 1, 5], [1, length]), [row, 2], [1, length])

    x, expected = floats(21, 170), zeros(20, 160)
    expected[:, 2 : 2 + length] = x[1:, 5 : 5 + length]
    equal(run(kernel, x, zeros(20, 160), blocks=20), expected)


def test_a_run_time_extent_moves_only_that_much():
    def kernel(x, sizes, out):
        count = Scalar("INT32", 64)
        count = move_to_scalar(sizes[0])
        insert_to_gm(out, api.vadds(slice_to_ub(x, [3], [count]), 1), [0], [count])

    x, sizes = floats(40), np.array([37], np.int32)
    equal(run(kernel, x, sizes, zeros(40)), np.append(x[3:] + 1, [0, 0, 0]))


def test_a_smaller_slice_stores_the_leading_box_and_a_whole_axis_ignores_its_start():
    def kernel(x, out):
        insert_to_gm(out, slice_to_ub(x, [4, 0], [4, 32]), [0, 9], [3, 9])

    x = floats(4, 40)
    equal(run(kernel, x, zeros(3, 9)), x[:3, :9])


def test_indexing_splitting_and_joining():
    def kernel(x, out):
        tile = move_to_ub(x)
        left, right = api.split_to_ub(tile[1:4], [5, 12], 1)
        top = api.concat([right, left], -1)
        api.concat_to_gm(out, [top, api.pad_to_ub(move_to_ub(x[0]), [2, 12])], 0)

    x = floats(4, 12)
    expected = np.vstack([np.roll(x[1:], -5, 1), x[:1], zeros(1, 12)])
    equal(run(kernel, x, floats(5, 12, seed=1)), expected)


def test_transposes_and_moves_through_l1_and_gm():
    def kernel(x, out):
        halves = api.split_to_ub(x, [1, 2], 0)
        tile = move_to_ub(api.move_to_gm(move_to_ub(api.concat_to_l1(halves, 0))))
        api.transpose_to_gm(out, api.reshape(tile, [2, 3, 4, 5]), [2, 0, -1, 1])

    x = floats(2, 3, 20)
    equal(run(kernel, x, zeros(4, 2, 5, 3), blocks=3), x.reshape(2, 3, 4, 5).transpose(2, 0, 3, 1))


@pytest.mark.parametrize(("dtype", "name", "c0"), [(np.float16, "FP16", 16), (np.int8, "INT8", 32)])
@pytest.mark.parametrize("width", [7, 64, 75])
def test_nz_slices(dtype, name, c0, width):
    def gather(x, out):
        out.load(nz_to_nd(slice_to_ub(x, [1, 3, 32], [1, 18, width])))

    def scatter(x, out):
        insert_to_gm(out, nd_to_nz(move_to_ub(x)), [1, 3, 32], [1, 18, width])

    x = integers(2, 24, 128, dtype=dtype)
    part = x[1:, 3:21, 32 : 32 + width]
    equal(run(gather, gm(to_nz(x, c0), name, x.shape, "NZ"), 0 * part), part)
    placed = 0 * x
    placed[1:, 3:21, 32 : 32 + width] = part
    stored = run(scatter, part, gm(0 * x, name, x.shape, "NZ"))
    equal(stored.reshape(-1), to_nz(placed, c0).reshape(-1))


def test_a_view_reads_the_bytes_in_the_chips_order():
    def as_nd(x, out):
        out.load(change_view(nd_to_nz(move_to_ub(x)), [4, 6, 16], "ND"))

    def as_nz(x, out):
        out.load(nz_to_nd(change_view(move_to_ub(x), [6, 64], "NZ")))

    def as_integers(x, out):
        out.load(change_view(move_to_ub(x)[2], [32], new_dtype="INT32"))

    x = floats(6, 64)
    equal(run(as_nd, x, zeros(4, 6, 16)), to_nz(x))
    equal(run(as_nz, to_nz(x), zeros(6, 64)), x)
    equal(run(as_integers, x, zeros(32, dtype=np.int32)), x[2].view(np.int32))


def test_loading_gm_from_gm_moves_the_pointer():
    def kernel(a, b):
        here, there, spare = (Tensor("GM", "INT32", [8]) for _ in range(3))
        here.load(a)
        there.load(b)
        for _ in dynamic_loop(3):
            there.load(api.vadds(move_to_ub(here), 1))
            spare.load(here)
            here.load(there)
            there.load(spare)

    a = integers(8)
    equal(run(kernel, a, 0 * a), a + 3)


@pytest.mark.parametrize("rows", [24, 21, 3])
def test_multi_core_divides_the_first_axis(rows):
    def kernel(x, bias, out):
        out.load(api.vadd(move_to_ub(x), move_to_ub(bias)))

    x, bias = floats(rows, 10), floats(10)
    args = gm(x, multi_core=True), bias, gm(0 * x, multi_core=True)
    launch = profiled(lambda: equal(run(kernel, *args, blocks=8), x + bias))
    assert launch.bytes["gm_write"] == x.nbytes
    assert launch.memory["UB"] <= 256


def on_l1(x):
    return move_to_l1(nd_to_nz(move_to_ub(x)))


@pytest.mark.parametrize(
    "shapes",
    [
        [(18, 154), (154, 2)],
        [(3, 5, 20), (20, 33)],
        [(5, 20), (2, 20, 33)],
        [(2, 3, 16, 8), (3, 8, 4)],
    ],
)
@pytest.mark.parametrize("transposed", [False, True])
def test_products(shapes, transposed):
    def kernel(a, b, out):
        left, right = move_to_l0A(on_l1(a), transposed), move_to_l0B(on_l1(b), transposed)
        out.load(nz_to_nd(move_to_ub(mmad(left, right))))

    a, b = (integers(*shape, low=-9, high=9).astype(np.float16) for shape in shapes)
    expected = a.astype(np.float32) @ b.astype(np.float32)
    a, b = (each.swapaxes(-1, -2) if transposed else each for each in (a, b))
    equal(run(kernel, a, b, 0 * expected), expected)


def test_a_sum_over_k_starts_from_a_bias_and_leaves_through_relu():
    def kernel(a, b, bias, out):
        total = api.move_to_l0C(move_to_ub(bias), [32, 48], False)
        left = move_to_l1(a)
        for k in dynamic_loop(4):
            right = api.slice_to_l0B(b, [k * 16, 0], [16, 48])
            total = mmad(api.slice_to_l0A(left, [0, k * 16], [32, 16]), right, total)
        out.load(nz_to_nd(move_to_ub(total, "FP16", relu=True)))

    a, b, bias = (
        integers(*s, low=-5, high=5).astype(np.float16) for s in ([32, 64], [64, 48], [48])
    )
    args = gm(to_nz(a), "FP16", a.shape, "NZ"), gm(to_nz(b), "FP16", b.shape, "NZ"), bias
    launch = profiled(lambda: equal(run(kernel, *args, zeros(32, 48)), np.maximum(a @ b + bias, 0)))
    assert (launch.kind, launch.flops["cube"]) == ("mix", 2 * 32 * 64 * 48)
    assert {"aic.cube", "aic.vector"} <= launch.pipes.keys()


@pytest.mark.parametrize(
    "dtypes", [("INT8", "INT8"), ("INT8", "UINT8"), ("UINT8", "UINT8"), ("INT4", "INT4")]
)
def test_integer_products(dtypes):
    def kernel(a, b, out):
        product = mmad(move_to_l0A(move_to_l1(a)), move_to_l0B(move_to_l1(b), Transpose=True))
        out.load(nz_to_nd(move_to_ub(product)))

    ranges = {"INT8": (-128, 128), "UINT8": (0, 256), "INT4": (-8, 8)}
    a, b = (
        integers(n, 256, low=ranges[d][0], high=ranges[d][1])
        for n, d in zip((5, 19), dtypes, strict=True)
    )
    args = [
        gm(packed(to_nz(x, 64)) if d == "INT4" else to_nz(x, 32).astype(np.uint8), d, x.shape, "NZ")
        for x, d in zip((a, b), dtypes, strict=True)
    ]
    launch = profiled(lambda: equal(run(kernel, *args, zeros(5, 19, dtype=np.int32)), a @ b.T))
    assert launch.flops["cube"] == 2 * 5 * 19 * 256


def test_relu_on_integer_sums():
    def kernel(bias, out):
        sums = api.move_to_l0C(move_to_ub(bias), [2, 16], False)
        out.load(nz_to_nd(move_to_ub(sums, relu=True)))

    bias = integers(16)
    equal(run(kernel, bias, zeros(2, 16, dtype=np.int32)), [np.maximum(bias, 0)] * 2)


def test_whole_columns_of_fractals_are_read_as_long_runs():
    def kernel(x, out):
        out.load(nz_to_nd(slice_to_ub(move_to_l1(x), [0, 0], [1, 16])))

    x = floats(256, 256)
    launch = profiled(lambda: run(kernel, gm(x, "FP16", x.shape, "NZ"), zeros(1, 16)))
    assert launch.bytes["gm_read"] == x.nbytes
    assert launch.traffic["l2"] < 1.01 * x.nbytes
