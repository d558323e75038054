"""Tests each simulated effect on Vector kernels against a calculation from the chip file."""

import pytest
import torch
import triton
import triton.language as tl

import piton
from piton.target import load_target
from support import at_release_1_1, profiled

pytestmark = at_release_1_1

# These are the 910B3's parameters, from its chip file.
CORES = 40
MHZ = 1800
HBM_GB_PER_S = 1550
L2_GB_PER_S = 6000
figure = load_target("910B3").chip.number
DISPATCH_US = figure("launch.dispatch_us")
START_US = figure("launch.fixed_us") + CORES * DISPATCH_US + figure("launch.prologue_cycles") / MHZ
MIXED_GB_PER_S = HBM_GB_PER_S / (1 + figure("hbm.turnaround"))

MIB = 1 << 20
TILE = 8192  # fp32 elements
TILE_BYTES = 4 * TILE
LOAD_CYCLES = 192 + TILE_BYTES / 126
EXP_CYCLES = 31 + 2 * TILE_BYTES / 256
STORE_CYCLES = figure("routes.UB.GM.start_cycles") + TILE_BYTES / 67


@triton.jit
def add_kernel(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)


@triton.jit
def exp_kernel(x, out, n, BLOCK: tl.constexpr):
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(out + at, tl.exp(tl.load(x + at)))


@triton.jit
def read_kernel(x, out, n, BLOCK: tl.constexpr):
    """Reads all of x, and does as little else as it can."""
    total = tl.zeros((BLOCK,), tl.float32)
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        total += tl.load(x + start + tl.arange(0, BLOCK))
    tl.store(out + tl.program_id(0), tl.sum(total))


def zeros(nbytes):
    return torch.zeros(nbytes // 4, device="npu")


def exp(x, out, programs=CORES, block=TILE, **options):
    return lambda: exp_kernel[(programs,)](x, out, x.numel(), block, **options)


def read(x):
    out = zeros(4 * CORES)
    return lambda: read_kernel[(CORES,)](x, out, x.numel(), TILE)


def in_a_row(*launches, **settings):
    with piton.profile(**settings) as recorded:
        for launch in launches:
            launch()
    return recorded.launches


def gb_per_s(nbytes, launch):
    return nbytes / launch.duration_us / 1e3


def busy(launch):
    return sum(launch.pipes[f"aiv.{pipe}"]["busy"] for pipe in ("mte2", "vector", "mte3"))


@pytest.fixture
def small_l2(tmp_path):
    """Returns a 910B3 with 8 MiB of L2."""
    path = tmp_path / "small_l2.toml"
    path.write_text(f'format = 1\nextends = "910B3"\nl2.bytes = {8 * MIB}\n')
    return path


@pytest.mark.parametrize(("n", "read", "written"), [(1024, 8192, 4096), (1000, 8000, 4000)])
def test_bytes_are_those_of_the_transfers_that_ran(n, read, written):
    x, y, out = (zeros(4 * n) for _ in range(3))
    launch = profiled(lambda: add_kernel[(8,)](x, y, out, n, 128))
    assert (launch.kind, launch.cores) == ("vector", 8)
    assert launch.bytes == {"gm_read": read, "gm_write": written, "workspace": 0}


def test_with_one_buffer_the_pipes_do_not_overlap():
    tiles = 200
    x, out = zeros(tiles * TILE_BYTES), zeros(tiles * TILE_BYTES)
    launch = profiled(exp(x, out, programs=1, multibuffer=False), l2="warm")
    expected = tiles * (LOAD_CYCLES + EXP_CYCLES + STORE_CYCLES)
    assert launch.cycles == pytest.approx(expected, rel=0.03)


def test_multibuffering_trades_ub_for_overlap():
    tiles = 200
    x, out = zeros(tiles * TILE_BYTES), zeros(tiles * TILE_BYTES)
    single, double = (
        profiled(exp(x, out, programs=1, multibuffer=on), l2="warm") for on in (False, True)
    )
    assert (single.memory["UB"], double.memory["UB"]) == (TILE_BYTES, 2 * TILE_BYTES)
    assert busy(single) <= 1 < 1.5 < busy(double)
    # A tile holds its buffer from its load to its store, so two buffers carry two tiles at a time.
    expected = tiles * (LOAD_CYCLES + EXP_CYCLES + STORE_CYCLES) / 2
    assert double.cycles == pytest.approx(expected, rel=0.05)


def test_multibuffering_pays_on_a_full_grid():
    x, out = zeros(20 * MIB), zeros(20 * MIB)
    single, double = (profiled(exp(x, out, multibuffer=on), l2="warm") for on in (False, True))
    assert double.cycles < 0.8 * single.cycles


def test_a_kernel_with_no_loop_gains_nothing_from_multibuffering():
    x, y, out = (zeros(CORES * TILE_BYTES) for _ in range(3))
    single, double = (
        profiled(lambda on=on: add_kernel[(CORES,)](x, y, out, x.numel(), TILE, multibuffer=on))
        for on in (False, True)
    )
    assert (single.cycles, single.memory) == (double.cycles, double.memory)


def test_hbm_bounds_reads_into_an_empty_l2():
    # The cores could ask for 40 * 49 B * 1.8 GHz = 3528 GB/s.
    launch = profiled(read(zeros(80 * MIB)))
    assert launch.traffic["hbm_read"] == 80 * MIB
    assert 0.9 * HBM_GB_PER_S < gb_per_s(80 * MIB, launch) <= HBM_GB_PER_S


def test_after_a_flush_each_miss_writes_a_dirty_line_back():
    launch = profiled(read(zeros(80 * MIB)), l2="cold")
    assert launch.traffic["hbm_write"] == pytest.approx(80 * MIB, rel=0.01)
    assert 0.95 * MIXED_GB_PER_S < gb_per_s(160 * MIB, launch) <= MIXED_GB_PER_S


def test_l2_bounds_warm_reads():
    # The cores could ask for 40 * 126 B * 1.8 GHz = 9072 GB/s.
    launch = profiled(read(zeros(80 * MIB)), l2="warm")
    assert launch.traffic["l2"] == pytest.approx(80 * MIB, rel=1e-3)
    assert gb_per_s(launch.traffic["l2"], launch) <= L2_GB_PER_S
    assert launch.duration_us < 1.1 * (START_US + 80 * MIB / L2_GB_PER_S / 1e3)


def test_reads_and_write_backs_share_hbm(small_l2):
    launch = profiled(exp(zeros(40 * MIB), zeros(40 * MIB)), chip=small_l2)
    traffic = launch.traffic
    assert traffic["hbm_read"] == 40 * MIB
    assert (40 - 8) * MIB <= traffic["hbm_write"] <= 40 * MIB
    rate = gb_per_s(traffic["hbm_read"] + traffic["hbm_write"], launch)
    # The first 8 MiB of misses find room without a write, and so without a turnaround.
    assert rate == pytest.approx(MIXED_GB_PER_S, rel=0.06)


def test_many_tiny_programs_pay_for_their_dispatch():
    x, out = zeros(20_000 * 512), zeros(20_000 * 512)
    many, few = (profiled(exp(x, out, programs, block=128)) for programs in (20_000, CORES))
    assert many.bytes == few.bytes
    assert many.duration_us == pytest.approx(20_000 * DISPATCH_US, rel=0.05)
    assert many.duration_us > 3 * few.duration_us
    assert "dispatch-rounds" in [finding["id"] for finding in many.findings]
    assert "dispatch-rounds" not in [finding["id"] for finding in few.findings]


@pytest.mark.parametrize(
    ("l2", "misses"), [("cold", [1, 1]), ("warm", [0, 0]), ("carry", [1, 0])], ids=str
)
def test_what_l2_holds_at_a_launch(l2, misses):
    launch = read(zeros(20 * MIB))
    for record, missed in zip(in_a_row(launch, launch, l2=l2), misses, strict=True):
        assert (record.l2, record.traffic["hbm_read"]) == (l2, missed * 20 * MIB)
        assert (record.duration_us > 20 * MIB / HBM_GB_PER_S / 1e3) == bool(missed)


def test_a_launch_finds_what_the_last_one_wrote():
    x, middle = zeros(4 * MIB), zeros(4 * MIB)
    _, reader = in_a_row(exp(x, middle), read(middle))
    assert reader.traffic["hbm_read"] == 0


@pytest.mark.parametrize(("mib", "missed_mib"), [(6, 0), (16, 16)])
def test_a_working_set_beyond_l2_misses_again(small_l2, mib, missed_mib):
    # The oldest lines are evicted first, and those are the ones that a second pass needs next.
    launch = read(zeros(mib * MIB))
    _, again = in_a_row(launch, launch, chip=small_l2)
    assert again.traffic["hbm_read"] == missed_mib * MIB


def test_a_warm_l2_holds_no_more_than_its_size(small_l2):
    launch = profiled(read(zeros(16 * MIB)), chip=small_l2, l2="warm")
    assert launch.traffic["hbm_read"] >= (16 - 8) * MIB


def test_chips_differ_as_their_hbm_does():
    launch = profiled(read(zeros(40 * MIB)), chip="910B4")
    rate = load_target("910B4").chip.number("hbm.gb_per_s")
    assert 0.9 * rate < gb_per_s(40 * MIB, launch) <= rate < 0.55 * HBM_GB_PER_S
