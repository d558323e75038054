"""Hand-overs between Cube and Vector take the routes that the chip file gives."""

import itertools

import pytest
import torch
import triton
import triton.language as tl

import piton
from piton import runtime
from piton.frontends.swft.launch import swft_target
from piton.target import load_target
from random_kernels.compare import check
from random_kernels.statements import generate
from support import hazards_of, profiled

SPEED = "start_cycles = 40, bytes_per_cycle = 128, burst_cycles = 0"
TO_UB = f'routes.L0C.UB = {{ pipe = "aic.fixpipe", {SPEED} }}\n'
FROM_UB = f'routes.UB.L1 = {{ pipe = "aiv.mte3", {SPEED} }}\n'
CUBE_TO_CUBE = f'routes.L0C.L1 = {{ pipe = "aic.fixpipe", {SPEED} }}\n'
N, TRIPS = 64, 4
TILE_BYTES = N * N * 4


@pytest.fixture
def chip_with(tmp_path):
    numbers = itertools.count()

    def write(text):
        path = tmp_path / f"chip{next(numbers)}.toml"
        path.write_text('format = 1\nextends = "910B3"\n' + text)
        return path

    return write


@triton.jit
def chain(a, b, out, N: tl.constexpr, TRIPS: tl.constexpr):
    at = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    right = tl.load(b + at)
    for trip in range(TRIPS):
        scores = tl.dot(tl.load(a + trip * N * N + at), right)
        mixed = tl.dot(tl.exp(scores).to(tl.float16), right)
        tl.store(out + trip * N * N + at, tl.abs(mixed))


def run_chain(chip, **options):
    a, b = torch.randn(TRIPS, N, N).half() / 8, torch.randn(N, N).half() / 8
    out = torch.full((TRIPS, N, N), torch.nan, device="npu")

    def launch():
        chain[(1,)](a.npu(), b.npu(), out, N, TRIPS, **options)

    record = profiled(launch, chip=chip)
    expected = ((a.float() @ b.float()).exp().half().float() @ b.float()).abs()
    torch.testing.assert_close(out.cpu(), expected, atol=2e-3, rtol=0)
    with piton.profile(chip=chip):
        assert not hazards_of(launch)
    return record


def test_each_route_takes_its_tiles_out_of_the_workspace(chip_with):
    plain, one, both = (run_chain(chip_with(text)) for text in ("", TO_UB, TO_UB + FROM_UB))
    # Each trip hands two fp32 tiles to Vector and one fp16 tile back. Each is written and read.
    assert plain.bytes["workspace"] == TRIPS * 2 * (2 * TILE_BYTES + TILE_BYTES // 2)
    assert one.bytes["workspace"] == TRIPS * 2 * (TILE_BYTES // 2)
    assert both.bytes["workspace"] == 0
    assert plain.cycles > one.cycles > both.cycles


@pytest.mark.parametrize("vector_cores", [1, 2, 4])
@pytest.mark.parametrize(
    "options",
    [
        {"enable_auto_bind_sub_block": False},
        {"limit_auto_multi_buffer_only_for_local_buffer": False},
        {
            "limit_auto_multi_buffer_only_for_local_buffer": False,
            "tile_mix_vector_loop": 2,
            "tile_mix_cube_loop": 2,
        },
    ],
    ids=["whole", "pipelined", "cut"],
)
def test_direct_hand_overs_are_right_under_each_option(chip_with, vector_cores, options):
    chip = chip_with(f"cores.aiv.per_ai_core = {vector_cores}\n{TO_UB}{FROM_UB}")
    assert run_chain(chip, **options).bytes["workspace"] == 0


@triton.jit
def tall_products(a, b, out, tiles, M: tl.constexpr):
    rows, columns, depth = tl.arange(0, M)[:, None], tl.arange(0, 128)[None, :], tl.arange(0, 16)
    right = tl.load(b + depth[:, None] * 128 + columns)
    for i in range(tiles):
        product = tl.dot(tl.load(a + (i * M + rows) * 16 + depth[None, :]), right)
        tl.store(out + (i * M + rows) * 128 + columns, tl.abs(product) * product + product * 3)


@pytest.mark.parametrize("allow_overflow", [False, True])
def test_a_kernel_that_fits_only_with_the_workspace_uses_it(chip_with, allow_overflow):
    a, b = torch.randint(-3, 4, (3 * 256, 16)).half(), torch.randint(-3, 4, (16, 128)).half()
    out = torch.empty(3 * 256, 128, device="npu")
    options = {"limit_auto_multi_buffer_only_for_local_buffer": False, "tile_mix_vector_loop": 2}

    def launch():
        tall_products[(1,)](a.npu(), b.npu(), out, 3, 256, **options)

    with runtime.current().settings_stack.override(allow_overflow=allow_overflow):
        record = profiled(launch, chip=chip_with(TO_UB))
    product = a.float() @ b.float()
    assert torch.equal(out.cpu(), product.abs() * product + product * 3)
    assert record.bytes["workspace"] == 2 * out.nbytes


def test_random_kernels_with_dots_agree_with_numpy(chip_with):
    target = load_target(chip_with(TO_UB + FROM_UB + CUBE_TO_CUBE))
    with_dots = (case for case in map(generate, itertools.count()) if "tl.dot" in case.function)
    with runtime.current().settings_stack.override(target=target):
        for case in itertools.islice(with_dots, 6):
            check(case)


def test_a_route_that_reads_another_cores_memory_is_refused(chip_with):
    with pytest.raises(piton.UnsupportedError, match="cannot read another core's memory"):
        run_chain(chip_with(TO_UB.replace("aic.fixpipe", "aiv.mte2")))


def test_a_route_from_l0c_to_ub_does_not_make_a_chip_a_310p(chip_with):
    with piton.profile(chip=chip_with(TO_UB)):
        assert swft_target().name == "310P3"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("routes.L0C.UB.bytes_per_cycle = 64", "a new route needs its pipe"),
        ("routes.L0C.UB.pipe = 'aic.fixpipe'", "lacks routes.L0C.UB.start_cycles"),
        (TO_UB.replace("L0C", "L0D"), "routes.L0D.UB.pipe is not a parameter"),
        (TO_UB.replace("128", "'128'"), "bytes_per_cycle has the wrong type"),
    ],
)
def test_a_bad_route_is_refused_with_the_cause(chip_with, text, complaint):
    with pytest.raises(piton.InvalidInputError, match=complaint):
        load_target(chip_with(text))
