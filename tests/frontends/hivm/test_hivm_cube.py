"""The vendor's Cube and mixed programs give PyTorch's values and have no hazards."""

import pytest
import torch
import triton
import triton.language as tl
import triton.language.extra.cann.extension as al

import piton
from frontends.hivm.running import random, run
from piton.vendor import driver
from support.imported import imported, importing

pytestmark = pytest.mark.usefixtures("vendor_toolchain")


def small(*shape, dtype=torch.float16, seed=0):
    """Returns small integers, whose products and sums are exact in every type and order."""
    return (random(*shape, dtype=torch.int32, seed=seed) % 7 - 3).to(dtype)


@triton.jit
def matmul(a, b, out, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), tl.int32 if a.dtype.element_ty == tl.int8 else tl.float32)
    for start in range(0, k, BK):
        across, down = start + tl.arange(0, BK)[None, :], start + tl.arange(0, BK)[:, None]
        left = tl.load(a + rows * k + across, (rows < m) & (across < k), other=0)
        right = tl.load(b + down * n + columns, (down < k) & (columns < n), other=0)
        total += tl.dot(left, right)
    tl.store(out + rows * n + columns, total.to(out.dtype.element_ty), (rows < m) & (columns < n))


def run_matmul(m, n, k, tiles, dtype=torch.float16, result=torch.float32, **options):
    a, b = small(m, k, dtype=dtype), small(k, n, dtype=dtype, seed=1)
    grid = (triton.cdiv(m, tiles[0]), triton.cdiv(n, tiles[1]))
    expected = (a.double() @ b.double()).to(result)
    return run(matmul, [a, b], expected, m, n, k, *tiles, grid=grid, **options)


@pytest.mark.parametrize(
    ("dtype", "result"),
    [
        (torch.float16, torch.float16),
        (torch.bfloat16, torch.bfloat16),
        (torch.float32, torch.float32),
        (torch.int8, torch.int32),
    ],
)
def test_ragged_matmul(dtype, result):
    program = run_matmul(70, 99, 150, (32, 64, 64), dtype, result)
    # Vector stores the zeros if the loop over K does not run.
    assert program.kind == "mix"


def test_k_is_cut_into_parts_that_fit_l0():
    for k in (900, 130):  # the last tile has four parts, or two
        program = run_matmul(100, 120, k, (128, 128, 512))
    assert program.memory["L0A"] == 65536


def test_the_unit_flag_orders_the_cube_and_fixpipe():
    run_matmul(70, 99, 150, (32, 64, 64), unit_flag=True)


@pytest.mark.parametrize(("release", "depths"), [("2.1.0", (64, 64)), ("1.2.0", (64, 16))])
def test_a_short_tile_costs_its_own_products_unless_it_is_padded(use_release, release, depths):
    use_release(release)

    def flops(k):
        with importing(), piton.profile() as profile:
            a, b, out = small(32, k).npu(), small(k, 64).npu(), torch.zeros(32, 64).npu()
            matmul[1, 1](a, b, out, 32, 64, k, 32, 64, 64)
        return profile.launches[0].flops["cube"]

    assert [flops(k) for k in (64, 16)] == [2 * 32 * 64 * k for k in depths]


@triton.jit
def tile(base, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return base + tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def transposes(a, b, out, TA: tl.constexpr, TB: tl.constexpr):
    left = tl.load(tile(a, 64, 32)).T if TA else tl.load(tile(a, 32, 64))
    right = tl.load(tile(b, 128, 64)).T if TB else tl.load(tile(b, 64, 128))
    tl.store(tile(out, 32, 128), tl.dot(left, right))


@pytest.mark.parametrize(
    ("ta", "tb", "dtype"),
    [
        (True, False, torch.float16),
        (False, True, torch.int8),
        (True, True, torch.float32),
    ],
)
def test_transposed_factors(ta, tb, dtype):
    a, b = small(32, 64, dtype=dtype), small(64, 128, dtype=dtype, seed=1)
    expected = (a.double() @ b.double()).to(torch.int32 if dtype == torch.int8 else torch.float32)
    given = [a.T.contiguous() if ta else a, b.T.contiguous() if tb else b]
    run(transposes, given, expected, ta, tb)


@triton.jit
def with_bias(a, b, bias, out, n, N: tl.constexpr):
    at = tl.arange(0, N)
    product = tl.dot(tl.load(tile(a, 32, 64)), tl.load(tile(b, 64, N)))
    product += tl.load(bias + at, at < n, other=0)[None, :]
    tl.store(out + tl.arange(0, 32)[:, None] * n + at[None, :], product, at[None, :] < n)


@pytest.mark.parametrize(("n", "width"), [(27, 32), (4, 4)])
def test_the_cube_adds_a_bias(n, width):
    a, b, bias = small(32, 64), small(64, width, seed=1), small(n, dtype=torch.float32, seed=2)
    expected = a.float() @ b.float()[:, :n] + bias
    assert "space=BT" in run(with_bias, [a, b, bias], expected, n, width).ir


@triton.jit
def batched(a, b, out):
    at = tl.arange(0, 4)[:, None, None] * 1024 + tile(0, 32, 32)[None, :, :]
    tl.store(out + at, tl.dot(tl.load(a + at), tl.load(b + at)))


def test_a_batch_of_products():
    a, b = small(4, 32, 32), small(4, 32, 32, seed=1)
    run(batched, [a, b], a.float() @ b.float())


@triton.jit
def chain(a, b, out, count):
    """Hands tiles from Vector to the Cube and back, in a loop."""
    weights = tl.load(tile(b, 32, 32))
    for index in range(tl.program_id(0), count, tl.num_programs(0)):
        product = tl.dot(tl.abs(tl.load(tile(a + index * 1024, 32, 32))), weights)
        tl.store(tile(out + index * 1024, 32, 32), tl.abs(product) + 1)


def run_chain(count, grid, **options):
    a, b = small(count, 32, 32), small(32, 32, seed=1)
    expected = (a.abs().float() @ b.float()).abs() + 1
    return run(chain, [a, b], expected, count, grid=grid, **options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"enable_auto_bind_sub_block": False},
        {"set_workspace_multibuffer": 4, "limit_auto_multi_buffer_only_for_local_buffer": False},
    ],
    ids=lambda options: "-".join(options) or "default",
)
def test_tiles_pass_between_the_cores(options):
    assert run_chain(23, (2,), **options).kind == "mix"


def test_each_block_loops_over_the_grid(monkeypatch):
    monkeypatch.setenv("TRITON_ALL_BLOCKS_PARALLEL", "1")
    chain.device_caches.clear()
    try:
        assert "loops_over_grid" in run_chain(75, (50,)).ir
    finally:
        chain.device_caches.clear()


def test_the_workspace_is_reported_apart_from_the_tensors():
    a, b, out = small(6, 32, 32).npu(), small(32, 32).npu(), torch.zeros(6, 32, 32).npu()
    with importing(), piton.profile() as profile:
        chain[(2,)](a, b, out, 6)
    [launch] = profile.launches
    assert launch.bytes["gm_write"] == out.nbytes
    # Each operand and each product is written once and read once.
    assert launch.bytes["workspace"] == 2 * a.nbytes + 2 * out.nbytes


@triton.jit
def rotate(a, b, stage, out, MODE: tl.constexpr):
    """Each block reads what the next one has written before a barrier."""
    own, after = tl.program_id(0), (tl.program_id(0) + 1) % tl.num_programs(0)
    square = tl.load(tile(a + own * 1024, 32, 32))
    if MODE == "all_vector":
        tl.store(tile(stage + own * 1024, 32, 32), square + 1)
    else:
        tl.store(tile(stage + own * 1024, 32, 32), tl.dot(square, tl.load(tile(b, 32, 32))))
    al.sync_block_all(MODE, 7)
    other = tl.load(tile(stage + after * 1024, 32, 32))
    if MODE == "all_cube":
        tl.store(tile(out + own * 1024, 32, 32), tl.dot(other, tl.load(tile(b, 32, 32))))
    else:
        tl.store(tile(out + own * 1024, 32, 32), other * 2)


@pytest.mark.parametrize("mode", ["all", "all_cube", "all_vector"])
def test_barriers_across_blocks(mode):
    a, b = small(5, 32, 32, dtype=torch.float32), small(32, 32, dtype=torch.float32, seed=1)
    staged = (a + 1 if mode == "all_vector" else a @ b).roll(-1, 0)
    expected = staged @ b if mode == "all_cube" else staged * 2
    run(rotate, [a, b, torch.zeros_like(a)], expected, mode, grid=(5,))


def test_buffers_are_the_vendors_and_have_names():
    a, b = small(1, 32, 32).npu(), small(32, 32).npu()
    kernel = chain.warmup(a, b, a.float(), 1, grid=(1,))
    program = imported(kernel).binary
    planned = driver.compile_kernel(kernel.vendor_source).memory
    assert {memory: program.memory[memory] for memory in ("UB", "L1", "L0C")} == planned
    assert '"f16[32x32] for weights"' in program.ir


@triton.jit
def with_filled_rows(a, b, out, m, OTHER: tl.constexpr):
    rows = tl.arange(0, 32)[:, None]
    at = rows * 32 + tl.arange(0, 32)[None, :]
    tl.store(out + at, tl.dot(tl.load(a + at, rows < m, other=OTHER), tl.load(b + at)))


def test_bytes_in_l1_are_filled_with_any_value_but_a_negative_one():
    a, b = small(32, 32, dtype=torch.int8), small(32, 32, dtype=torch.int8, seed=1)
    filled = torch.cat([a[:20], torch.full_like(a[20:], 5)])
    expected = filled.int() @ b.int()
    run(with_filled_rows, [a, b], expected, 20, 5)
    with pytest.raises(piton.UnsupportedError, match="fill bytes with a negative value"):
        run(with_filled_rows, [a, b], expected, 20, -5)


@triton.jit
def with_masked_bias(a, b, bias, out, n):
    line = tl.arange(0, 16)
    rows, columns = line[:, None], tl.arange(0, 20)[None, :]
    at = rows * 20 + columns
    product = tl.dot(tl.load(a + rows * 16 + line[None, :]), tl.load(b + at))
    row = tl.load(bias + tl.arange(0, 20), tl.arange(0, 20) < n, other=0)
    tl.store(out + at, product + row[None, :], columns < n)


def test_a_bias_that_is_not_a_whole_number_of_blocks():
    a, b, bias = small(16, 16), small(16, 20, seed=1), small(20, dtype=torch.float32, seed=2)
    expected = a.float() @ b.float() + bias
    expected[:, 18:] = 0
    run(with_masked_bias, [a, b, bias], expected, 18)


@triton.jit
def split_k(a, b, out, SCALE: tl.constexpr):
    line = tl.arange(0, 32)
    part = tl.program_id(0) * 32 + line
    left = tl.load(a + line[:, None] * 64 + part[None, :])
    product = tl.dot(left, tl.load(b + part[:, None] * 32 + line[None, :]))
    tl.atomic_add(out + line[:, None] * 32 + line[None, :], product * SCALE if SCALE else product)


def test_a_product_reaches_an_atomic():
    a, b = small(32, 64), small(64, 32, seed=1)
    expected = a.float() @ b.float()
    run(split_k, [a, b], expected * 2, 2, grid=(2,))
    assert run(split_k, [a, b], expected, None, grid=(2,)).kind == "cube"
