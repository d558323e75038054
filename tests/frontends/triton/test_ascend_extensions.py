"""Tests Ascend's additions to the language, and the options that change what fits on chip."""

import pytest
import torch
import triton
import triton.extension.buffer.language as bl
import triton.language as tl
import triton.language.extra.cann.extension as al

import piton
from support import at_release_1_1, hazards_of, profiled

PIPELINED = {"limit_auto_multi_buffer_only_for_local_buffer": False}


@triton.jit
def square(SIDE: tl.constexpr):
    return tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)[None, :]


@triton.jit
def handed_over_by_hand(x, slot, out, tiles, FORGET: tl.constexpr):
    """The Cube's whole loop comes first in the text, so only the flags interleave the two."""
    with al.scope(core_mode="cube"):
        for i in range(tiles):
            tile = tl.load(x + i * 256 + square(16))
            if i > 0:
                al.sync_block_wait("vector", "cube", 1)
            tl.store(slot + square(16), tl.dot(tile, tile))
            al.sync_block_set("cube", "vector", 0)
    with al.scope(core_mode="vector"):
        for i in range(tiles):
            al.sync_block_wait("cube", "vector", 0)
            tl.store(out + i * 256 + square(16), tl.load(slot + square(16)) + 1)
            if not FORGET:
                al.sync_block_set("vector", "cube", 1)


def hand_over(x, out, forget=False):
    slot = torch.empty(16, 16, device="npu")
    handed_over_by_hand[(1,)](
        x.npu(), slot, out, len(x), forget, disable_auto_inject_block_sync=True
    )


def test_an_authors_own_flags_order_the_cores():
    x = torch.randint(-3, 4, (5, 16, 16)).float()
    out = torch.empty_like(x, device="npu")
    assert profiled(lambda: hand_over(x, out)).kind == "mix"
    assert torch.equal(out.cpu(), x @ x + 1)


def test_a_flag_that_is_never_set_is_a_deadlock():
    with pytest.raises(piton.DeadlockError, match="wait for flags that none of them sets"):
        hand_over(torch.ones(5, 16, 16), torch.empty(5, 16, 16, device="npu"), forget=True)


@triton.jit
def wide_epilogue(a, b, out, tiles, M: tl.constexpr, N: tl.constexpr):
    rows, columns, depth = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :], tl.arange(0, 16)
    right = tl.load(b + depth[:, None] * N + columns)
    for i in range(tiles):
        product = tl.dot(tl.load(a + (i * M + rows) * 16 + depth[None, :]), right)
        tl.store(out + (i * M + rows) * N + columns, tl.abs(product) * product + product * 3)


@at_release_1_1
@pytest.mark.parametrize(
    ("M", "memory", "options"),
    [
        (256, "UB", {"tile_mix_vector_loop": 2}),
        (512, "L0C", {"tile_mix_vector_loop": 4, "tile_mix_cube_loop": 2}),
    ],
)
def test_splitting_a_pipelined_stage_makes_it_fit(M, memory, options):
    a, b = torch.randint(-3, 4, (4 * M, 16)).half(), torch.randint(-3, 4, (16, 128)).half()
    out = torch.empty(4 * M, 128, device="npu")

    def launch(**more):
        wide_epilogue[(1,)](a.npu(), b.npu(), out, 3, M, 128, **PIPELINED, **more)

    with pytest.raises(piton.CapacityError, match=f"{memory} overflow"):
        launch()
    launch(**options)
    assert hazards_of(lambda: launch(**options)) == set()
    product = (a.float() @ b.float())[: 3 * M]
    assert torch.equal(out.cpu()[: 3 * M], product.abs() * product + product * 3)


def test_an_overflow_can_be_allowed_to_get_at_the_values():
    @triton.jit
    def double(x):
        at = tl.arange(0, 65536)
        tl.store(x + at, 2 * tl.load(x + at))

    x = torch.arange(65536.0).npu()
    piton.install(allow_overflow=True)
    try:
        with pytest.warns(piton.CapacityWarning, match="262144 bytes needed"):
            launch = profiled(lambda: double[(1,)](x))
    finally:
        piton.install(allow_overflow=False)
    assert "UB overflow" in launch.uncalibrated
    assert torch.equal(x.cpu(), 2 * torch.arange(65536.0))


@triton.jit
def indexed(table, index, out, WHICH: tl.constexpr):
    at = tl.arange(0, 3)[:, None] * 8 + tl.arange(0, 8)[None, :]
    rows, each = tl.load(index + tl.arange(0, 3) * 8), tl.load(index + at)
    if WHICH == "select":
        tl.store(out + at, al.index_select_simd(table, 0, rows, (6, 8), (-1, 0), (-1, 8)))
    elif WHICH == "gather":
        tl.store(
            out + at, al.gather_out_to_ub(table, each, 5, 0, (8, 1), (3, 8), (0, 0), other=-1.0)
        )
    elif WHICH == "put":
        al.index_put(out, rows, tl.load(table + at), 0, 6, (3, 8), (0, 0), (8, 1))
    else:
        al.scatter_ub_to_out(out, tl.load(table + at), each, 6, 0, (8, 1), (3, 8), (0, 0))


@pytest.mark.parametrize("which", ["select", "gather", "put", "scatter"])
def test_indexed_transfers_match_pytorch(which):
    table, zeros = torch.randn(6, 8), torch.zeros(6, 8)
    index = torch.rand(6, 8).argsort(0)[:3].contiguous()
    expected = {
        "select": torch.cat([table[index[:, 0]], zeros[3:]]),
        "gather": torch.cat([table.gather(0, index).where(index < 5, -1), zeros[3:]]),
        "put": zeros.index_copy(0, index[:, 0], table[:3]),
        "scatter": zeros.scatter(0, index, table[:3]),
    }[which]
    out = zeros.npu()
    indexed[(1,)](table.npu(), index.npu(), out, which)
    assert torch.equal(out.cpu(), expected)


@at_release_1_1
def test_dot_scaled_scales_each_run_of_32():
    @triton.jit
    def scaled(x, exponents, out):
        tile = tl.load(x + square(64))
        scales = tl.load(exponents + tl.arange(0, 64)[:, None] * 2 + tl.arange(0, 2)[None, :])
        tl.store(out + square(64), tl.dot_scaled(tile, scales, "fp16", tile, scales, "fp16"))

    x, exponents = torch.randint(-3, 4, (64, 64)).float(), torch.randint(-2, 3, (64, 2))
    out = torch.empty(64, 64, device="npu")
    scaled[(1,)](x.half().npu(), exponents.to(torch.int8).npu(), out)
    factors = (2.0**exponents).repeat_interleave(32, 1)
    assert torch.equal(out.cpu(), (x * factors) @ (x * factors.T))


@triton.jit
def bind(tile, buffer):
    bl.to_buffer(tile, bind_buffer=buffer)


@triton.jit
def doubled(buffer):
    return buffer.to_tensor() * 2


@triton.jit
def rows_through_a_buffer(x, out, rows, IN_A_CALL: tl.constexpr):
    whole = bl.alloc(tl.float32, [4, 8], al.ascend_address_space.UB)
    last = whole.subview([3, 0], [1, 8], [1, 1])
    bl.to_buffer(tl.zeros((4, 8), tl.float32), bind_buffer=whole)
    for row in range(rows):
        part = bl.subview(whole, [row, 0], [1, 8], [1, 1])
        tile = tl.load(x + row * 8 + tl.arange(0, 8))[None, :]
        if IN_A_CALL:
            bind(tile, part)
        elif row != 1:
            bl.to_buffer(tile, bind_buffer=part)
    at = tl.arange(0, 4)[:, None] * 8 + tl.arange(0, 8)
    tl.store(out + at, bl.to_tensor(whole) + doubled(last))


def test_a_buffer_and_its_views_see_what_loops_and_branches_bind():
    x, out = torch.randn(4, 8), torch.empty(4, 8, device="npu")
    rows_through_a_buffer[(1,)](x.npu(), out, 4, False)
    assert torch.equal(out.cpu(), x * torch.tensor([[1], [0], [1], [1]]) + 2 * x[3])
    with pytest.raises(piton.UnsupportedError, match="another function"):
        rows_through_a_buffer[(1,)](x.npu(), out, 4, True)


def test_inline_assembly_runs_on_scalar():
    @triton.jit
    def kernel(x, y):
        i = tl.arange(0, 64)
        product, larger = tl.inline_asm_elementwise(
            "MUL.s64 $0, $2, $3\n MAX.s64 $1, $0, $2",
            "=l,=l,l,l",
            [tl.load(x + i), tl.load(y)],
            (tl.int64, tl.int64),
            True,
            1,
        )
        tl.store(x + i, product)
        tl.store(y + i, larger)

    values = torch.arange(-32, 32) << 33
    x, y = values.npu(), torch.full((64,), -3).npu()
    launch = profiled(lambda: kernel[(1,)](x, y))
    assert torch.equal(x.cpu(), values * -3)
    assert torch.equal(y.cpu(), torch.maximum(values * -3, values))
    assert launch.pipes["aiv.scalar"]["busy"] > launch.pipes["aiv.vector"]["busy"]


PIPE = al.PIPE


def test_a_kernel_may_name_the_pipes_as_a_global():
    @triton.jit
    def kernel(x):
        tl.store(x, PIPE.PIPE_V.value)

    x = torch.zeros(1, device="npu")
    kernel[(1,)](x)
    assert x.item() == al.PIPE.PIPE_V.value


def test_float_tests_refuse_integers_as_the_toolchain_does():
    @triton.jit
    def kernel(x):
        tl.store(x, al.isfinited(tl.load(x)))

    with pytest.raises(triton.CompilationError, match="but got int32"):
        kernel[(1,)](torch.zeros(1, dtype=torch.int32, device="npu"))


@triton.jit
def rotate_tiles(x, rounds, MODE: tl.constexpr, DOT: tl.constexpr):
    """Each round, every program takes over its neighbour's tile."""
    pid, programs = tl.program_id(0), tl.num_programs(0)
    identity = (square(16) % 17 == 0).to(tl.float32)
    for _ in range(rounds):
        tile = tl.load(x + (pid + 1) % programs * 256 + square(16))
        if DOT:
            tile = tl.dot(tile, identity)
        if MODE != "all_cube":
            tile += 1
        al.sync_block_all(MODE, 0)
        tl.store(x + pid * 256 + square(16), tile)
        al.sync_block_all(MODE, 1)


@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize(
    ("mode", "dot"), [("all_vector", False), ("all", False), ("all", True), ("all_cube", True)]
)
def test_all_programs_synchronise_at_a_barrier(mode, dot, check):
    x = torch.randint(100, (20, 256)).float()
    ours = x.npu()
    piton.install(check=check)
    try:
        launch = profiled(lambda: rotate_tiles[(20,)](ours, 3, mode, dot))
    finally:
        piton.install(check=False)
    assert torch.equal(ours.cpu(), x.roll(-3, 0) + (0 if mode == "all_cube" else 3))
    assert "sync_block_all" in launch.uncalibrated
    assert launch.pipes["aiv.scalar"]["waits"]["other-program"] > 0


def test_a_barrier_in_a_folded_grid_with_more_programs_than_cores_is_a_deadlock():
    with pytest.raises(piton.DeadlockError):
        rotate_tiles[(41,)](torch.zeros(41, 256).npu(), 1, "all_vector", False)


@at_release_1_1
def test_a_barrier_among_more_programs_than_cores_is_a_deadlock():
    with pytest.raises(piton.DeadlockError, match="holds 40 at once"):
        rotate_tiles[(41,)](torch.zeros(41, 256).npu(), 1, "all_vector", False)


def test_the_two_vector_cores_synchronise_at_a_barrier():
    @triton.jit
    def swapped(x, slots, out):
        tile = tl.load(x + square(16))
        me, i = al.sub_vec_id(), tl.arange(0, 16)
        tl.store(slots + me * 16 + i, tl.sum(tl.dot(tile, tile), 0) + me)
        al.sync_block_all("all_sub_vector", 0)
        tl.store(out + me * 16 + i, tl.load(slots + (1 - me) * 16 + i))

    out = torch.zeros(2, 16).npu()
    swapped[(1,)](torch.ones(16, 16).npu(), torch.zeros(32).npu(), out)
    assert out.tolist() == [[257] * 16, [256] * 16]


def test_version_3_2_0_has_libdevice_in_the_language_itself():
    @triton.jit
    def kernel(x):
        at = x + tl.arange(0, 8)
        tl.store(at, tl.math.pow(tl.tanh(tl.load(at)), 2) + tl.math.atan(tl.load(at)))

    x = torch.randn(8)
    ours = x.npu()
    kernel[(1,)](ours)
    torch.testing.assert_close(ours.cpu(), x.tanh() ** 2 + x.atan())
