"""Tests that a wrong SWFT kernel gets an error on its own line, with a kind and a fix."""

import inspect
import warnings

import numpy as np
import pytest
from swft.api import (
    get_block_idx,
    insert_to_gm,
    mmad,
    move_to_l0A,
    move_to_l0B,
    move_to_l1,
    move_to_scalar,
    move_to_ub,
    nd_to_nz,
    slice_to_ub,
    vadd,
    vconv,
)
from swft.core import Scalar, Tensor, dynamic_loop, native_jit
from swft_support import floats, gm, run, zeros

import piton
from piton import runtime
from support import profiled
from swft import api


def marked_line(function):
    lines, first = inspect.getsourcelines(function)
    return first + next(at for at, line in enumerate(lines) if line.endswith("# here\n"))


def error_of(kernel, *args, error=piton.Error, **settings):
    """Runs the kernel, which must fail on the line that is marked."""
    with pytest.raises(error) as caught:
        run(kernel, *(args or [floats(32, 32)]), **settings)
    assert (caught.value.file, caught.value.line) == (__file__, marked_line(kernel))
    assert caught.value.kernel == kernel.__name__
    return caught.value


def l1(x):
    return move_to_l1(nd_to_nz(x))


# `x` is FP16[32, 32] in UB, and `g` the same in GM.
WRONG = [
    ("scope", lambda x, g: vadd(x, g)),
    ("scope", lambda x, g: api.vexp(move_to_l1(x))),
    ("scope", lambda x, g: move_to_l0A(x)),
    ("scope", lambda x, g: g.load(move_to_l1(x))),
    ("scope", lambda x, g: insert_to_gm(x, x, [0, 0], [1, 1])),
    ("scope", lambda x, g: api.slice(x, [0, 0], [1, 1])),
    ("scope", lambda x, g: Tensor("L2", "FP16", [1])),
    ("dtype", lambda x, g: vadd(x, vconv(x, "FP32"))),
    ("dtype", lambda x, g: api.vexp(vconv(x, "INT32"))),
    ("dtype", lambda x, g: api.vand(x, x)),
    ("dtype", lambda x, g: api.vmuls(x, Scalar("FP32", 2))),
    ("dtype", lambda x, g: vconv(x, "FP16")),
    ("dtype", lambda x, g: vconv(x, "BF16")),
    ("dtype", lambda x, g: move_to_ub(g, "FP32")),
    ("dtype", lambda x, g: g.load(vconv(x, "FP32"))),
    ("dtype", lambda x, g: api.where(api.vcmpv(x, x, "EQ"), x, x)),
    ("dtype", lambda x, g: x[Scalar("FP32", 1)]),
    ("shape", lambda x, g: vadd(x, slice_to_ub(x, [0, 0], [32, 5]))),
    ("shape", lambda x, g: slice_to_ub(x, [30, 0], [4, 4])),
    ("shape", lambda x, g: slice_to_ub(g, [0], [4])),
    ("shape", lambda x, g: slice_to_ub(g, [0, 0], [0, 4])),
    ("shape", lambda x, g: slice_to_ub(g, [0, 0], [get_block_idx(), 4])),
    ("shape", lambda x, g: insert_to_gm(g, x[0], [0, 0], [2, 32])),
    ("shape", lambda x, g: g.load(x[0])),
    ("shape", lambda x, g: move_to_scalar(x[0])),
    ("shape", lambda x, g: api.reshape(x, [5])),
    ("shape", lambda x, g: api.transpose(x, [0, 0])),
    ("shape", lambda x, g: api.vcadd(x, 2)),
    ("shape", lambda x, g: api.vbrcb(x, 0, 4)),
    ("shape", lambda x, g: api.concat([x, x[0]], 1)),
    ("shape", lambda x, g: api.split_to_ub(x, [16, 16], 0)),
    ("shape", lambda x, g: api.vsort16(x)),
    ("format", lambda x, g: vadd(x, nd_to_nz(x))),
    ("format", lambda x, g: api.nz_to_nd(x)),
    ("format", lambda x, g: g.load(nd_to_nz(x))),
    ("format", lambda x, g: mmad(move_to_l0A(g), move_to_l0B(g))),
    ("format", lambda x, g: slice_to_ub(api.change_view(g, None, "NZ"), [0, 8], [4, 16])),
    ("argument", lambda x, g: api.vmul(x, 2)),
    ("argument", lambda x, g: api.vector_dup(0, [8], False)),
    ("argument", lambda x, g: api.vcmpv(x, x, "<")),
    ("argument", lambda x, g: slice_to_ub(g, [0, 0], [32 / 2, 4])),
    ("argument", lambda x, g: get_block_idx() // 0),
    ("control-flow", lambda x, g: range(get_block_idx())),
    ("control-flow", lambda x, g: x if get_block_idx() == 0 else g),
    ("control-flow", lambda x, g: Scalar("INT32", 0).load(1)),
    ("unsupported", lambda x, g: move_to_l0A(g, load3d=True)),
    ("unsupported", lambda x, g: x[::2]),
]


@pytest.mark.parametrize(("kind", "wrong"), WRONG)
def test_a_broken_rule(kind, wrong):
    with pytest.raises(piton.Error) as caught:
        run(lambda g: wrong(move_to_ub(g), g), floats(32, 32), rewrite=False)
    error = caught.value
    assert (error.kind, error.file, error.line) == (kind, __file__, wrong.__code__.co_firstlineno)
    assert error.fix in str(error)


def test_the_cube_checks_its_factors():
    def scope(x):
        tile = l1(move_to_ub(x))
        mmad(move_to_l0B(tile), move_to_l0B(tile))  # here

    def dtype(x):
        a, b = l1(move_to_ub(x)), l1(vconv(move_to_ub(x), "INT8"))
        mmad(move_to_l0A(a), move_to_l0B(b))  # here

    def shape(x):
        a, b = l1(move_to_ub(x)), l1(move_to_ub(x[:16]))
        mmad(move_to_l0A(a), move_to_l0B(b))  # here

    for kernel in (scope, dtype, shape):
        assert error_of(kernel, error=TypeError).kind == kernel.__name__


def test_an_overflow_names_the_largest_tensor():
    def in_ub(x):
        half = move_to_ub(x)
        wide = vconv(half, "FP32")  # here
        x.load(vadd(half, vconv(wide, "FP16")))

    def in_l0b(x):
        tile = api.change_view(x, None, "NZ")
        move_to_l0B(tile)  # here

    error = error_of(in_ub, zeros(256, 256), error=piton.CapacityError)
    assert (error.memory, error.available) == ("UB", 256 * 1024)
    assert "FP32[256x256] (262144 B" in str(error)
    assert error_of(in_l0b, zeros(256, 256), error=piton.CapacityError).memory == "L0B"


def test_buffers_stay_single_where_two_do_not_fit():
    def kernel(x, out):
        for i in dynamic_loop(2):
            out[i].load(move_to_ub(x[i]))

    for length, doubles in ((60_000, True), (70_000, False)):
        x = floats(2, length)
        assert profiled(lambda x=x: run(kernel, x, 0 * x)).options == {"multibuffer": doubles}


def test_a_jump_out_of_a_run_time_region():
    def breaks(x):
        for i in dynamic_loop(4):
            if i == 2:  # here
                break

    def returns(x):
        for _ in dynamic_loop(4):  # here
            return

    def skips_a_python_loop(x):
        for j in range(4):
            if get_block_idx() == j:  # here
                continue

    for kernel in (breaks, returns, skips_a_python_loop):
        assert error_of(kernel).kind == "control-flow"


def test_a_constant_cannot_be_carried():
    def kernel(x):
        count = Scalar("INT32", 0)
        for _ in dynamic_loop(4):  # here
            count = count + 1

    assert "`count`" in str(error_of(kernel, rewrite=False))


def test_faults_at_run_time():
    def outside_a_tile(x):
        tile = move_to_ub(x)
        x[0].load(tile[get_block_idx() + 32])  # here

    def above_its_bound(x):
        rows = Scalar("INT32", 8)
        rows = get_block_idx() + 9
        slice_to_ub(x, [0, 0], [rows, 32])  # here

    error_of(outside_a_tile, error=piton.MemoryFault)
    assert "above 8" in str(error_of(above_its_bound, error=piton.KernelAssertionError))


def reads_past_the_end(x, out):
    out.load(slice_to_ub(x, [get_block_idx() + 4], [8]))  # here


def stores_past_the_end(x, out):
    insert_to_gm(out, move_to_ub(x), [5], [6])  # here


@pytest.mark.parametrize(
    ("kernel", "expected", "fate", "category"),
    [
        (reads_past_the_end, [5, 6, 0, 0, 0, 0, 0, 0], "read as zero", piton.StrayLoadWarning),
        (stores_past_the_end, [9, 9, 9, 9, 9, 1, 2, 3], "are dropped", piton.StrayStoreWarning),
    ],
)
def test_past_the_end_of_gm(kernel, expected, fate, category, turn_on_check):
    x, out = np.arange(1, 7, dtype=np.int32), np.full(8, 9, np.int32)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            np.testing.assert_array_equal(run(kernel, x, out), expected)
    (warning,) = caught
    assert (warning.category, warning.lineno) == (category, marked_line(kernel))
    assert fate in str(warning.message)
    turn_on_check()
    error_of(kernel, x, out, error=piton.MemoryFault)


def test_check_finds_a_race_between_blocks_of_one_core(turn_on_check):
    def kernel(out):
        block = get_block_idx()
        out[block % 8].load(api.vector_dup(block, [8], False))  # here

    turn_on_check()
    out = zeros(8, 8, dtype=np.int32)
    np.testing.assert_array_equal(run(kernel, out, blocks=8).T, [range(8)] * 8)
    error_of(kernel, out, blocks=9, error=piton.RaceError)


def test_multi_core_must_agree():
    def kernel(x, y):
        vadd(move_to_ub(x), move_to_ub(y))  # here

    x = floats(16, 8)
    assert error_of(kernel, gm(x, multi_core=True), x, blocks=2).kind == "shape"


def test_what_a_loop_or_a_branch_cannot_carry():
    def grows(x):
        total = api.vector_dup(Scalar("FP16", 0), [1], False)
        for row in dynamic_loop(4):
            total = vadd(total, move_to_ub(x[row]))  # here

    def in_a_list(x):
        totals = [move_to_ub(x[0])]
        for row in dynamic_loop(4):
            totals[0] = vadd(totals[0], move_to_ub(x[row]))  # here

    def two_extents(x):
        rows = Scalar("INT32", 32)
        tile = move_to_ub(x)
        if get_block_idx() == 0:
            tile = slice_to_ub(x, [0, 0], [rows, 32])
        x.load(tile)  # here

    assert "full shape" in str(error_of(grows))
    assert "`totals`" in str(error_of(in_a_list))
    assert "which branch" in str(error_of(two_extents))


def test_an_overflow_that_is_allowed_still_gives_values():
    def kernel(x, out):
        out.load(move_to_ub(x))

    allowed = runtime.current().settings_stack.override(allow_overflow=True)
    x = floats(200_000)
    with allowed, pytest.warns(piton.CapacityWarning, match="UB overflow"):
        kernel = native_jit(1)(kernel)
        kernel(gm(x), out := gm(0 * x))
    out.sync_device_to_host()
    np.testing.assert_array_equal(out.as_numpy(), x)
