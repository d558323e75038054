"""Tests that flags order every reuse of a buffer, and that programs can wait for each other."""

import contextlib
import re

import pytest
import torch
import triton
import triton.language as tl

import piton
from piton import _core, runtime
from support import at_release_1_1, captured_launches, profiled


@triton.jit
def scale_rows(x, out, rows, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        values = tl.load(x + row * n + at, at < n, other=1.0)
        tl.store(out + row * n + at, values * tl.max(values, 0), at < n)


@triton.jit
def through_memory(x, out, rows, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    for row in range(rows):
        if row % 3 == 0:
            tl.store(out + at, tl.load(x + row * n + at) + 1)
        else:
            tl.store(x + at, tl.load(out + (BLOCK - 1 - at)) * 2)


@triton.jit
def crowded(x, out, rows, n, BLOCK: tl.constexpr):
    """The tiles do not all fit at once, so buffers of different pipes share addresses."""
    at = tl.arange(0, 20000)
    for _ in range(rows):
        for part in tl.static_range(3):
            tl.store(out + part * 20000 + at, tl.load(x + part * 20000 + at, at < n) * 2, at < n)


@triton.jit
def two_dots(x, out, rows, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for row in range(rows):
        tile = tl.load(x + row * n + at)
        total = total * 0.5 + tl.dot(tl.abs(tl.dot(tile, tile)), tile)
    tl.store(out + at, total)


PIPELINED = {"limit_auto_multi_buffer_only_for_local_buffer": False}
SUB_TILED = PIPELINED | {"tile_mix_vector_loop": 2, "tile_mix_cube_loop": 2}
KERNELS = [scale_rows, through_memory, crowded, two_dots]


def compiled(kernel, **options):
    x, out = torch.ones(2, 60000, device="npu").unbind()
    with captured_launches() as launches:
        kernel[(1,)](x.clone(), out.clone(), 9, 30, BLOCK=32, **options)
    return launches[0]


@pytest.mark.parametrize("options", [{}, {"multibuffer": False}, PIPELINED, SUB_TILED], ids=str)
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.__name__)
def test_every_reuse_of_memory_is_ordered(kernel, options):
    assert runtime.current().device.find_hazards(*compiled(kernel, **options)) == []


def without_each_flag(program):
    """Returns one broken copy of the program for each flag, which lacks its sets and waits."""
    chip = runtime.current().target.core
    return [
        _core.load_program(re.sub(rf".*\b(set|wait)_flag\{{{flag}\b.*\n", "", program.ir), chip)
        for flag in re.findall(r"(f\d+) = flag\{", program.ir)
    ]


@at_release_1_1
@pytest.mark.parametrize("multibuffer", [True, False])
def test_removing_any_flag_is_caught(multibuffer):
    @triton.jit
    def add_one(x, out, rows, n, BLOCK: tl.constexpr):
        for row in range(rows):
            at = row * BLOCK + tl.arange(0, BLOCK)
            tl.store(out + at, tl.load(x + at) + 1)

    program, *launch = compiled(add_one, multibuffer=multibuffer)
    broken_programs = without_each_flag(program)
    assert len(broken_programs) == 3
    for broken in broken_programs:
        (hazard, *_) = runtime.current().device.find_hazards(broken, *launch)
        assert hazard.memory == "UB"
        assert "no flag or barrier orders the two" in hazard.message


def test_removing_flags_is_caught_in_every_memory_of_a_mixed_kernel():
    program, *launch = compiled(two_dots)
    memories = set()
    for broken in without_each_flag(program):
        hazards = runtime.current().device.find_hazards(broken, *launch)
        memories |= {hazard.memory for hazard in hazards}
    assert memories == {"UB", "L1", "L0A", "L0B", "L0C", "workspace"}


@contextlib.contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@triton.jit
def add_under_lock(lock, total, x, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    values = tl.load(x + tl.program_id(0) * BLOCK + at)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(total + at, tl.load(total + at) + values)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


@triton.jit
def relay(turn, order, n):
    """The last program goes first, so each must wait for one that starts after it."""
    me = n - 1 - tl.program_id(0)
    while tl.load(turn, volatile=True) != me:
        pass
    tl.store(order + me, tl.program_id(0))
    tl.store(turn, me + 1)


def zeros(size, dtype=torch.int32):
    return torch.zeros(size, dtype=dtype, device="npu")


def test_a_spin_lock_works_on_one_thread_and_serialises_the_programs():
    x = torch.randint(0, 100, (100, 64)).float()
    total = zeros(64, torch.float32)
    with threads(1):
        alone = profiled(lambda: add_under_lock[(1,)](zeros(1), total.clone(), x.npu(), 64))
        crowd = profiled(lambda: add_under_lock[(100,)](zeros(1), total, x.npu(), 64))
    assert torch.equal(total.cpu(), x.sum(0))
    # Each program holds the lock for at least a load's and a store's latency.
    assert crowd.cycles - alone.cycles > 99 * (192 + 142)
    assert crowd.pipes["aiv.mte3"]["waits"]["other-program"] > 0.5


def test_a_program_can_wait_for_one_that_starts_later():
    order = zeros(40)
    with threads(1):
        profiled(lambda: relay[(40,)](zeros(1), order, 40))
    assert order.tolist() == list(range(39, -1, -1))


def test_waiting_for_a_program_that_has_no_core_is_a_deadlock():
    with pytest.raises(
        piton.DeadlockError, match="holds 40 at once, so the other 1 never start"
    ) as raised:
        relay[(41,)](zeros(1), zeros(41), 41)
    assert (raised.value.kernel, raised.value.file) == ("relay", __file__)


@triton.jit
def sum_atomically(x, out, rows, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        tl.atomic_add(out + at, tl.load(x + row * n + at))


@pytest.mark.parametrize(
    ("kernel", "programs", "rows"),
    [
        (scale_rows, 30000, 30000),
        (scale_rows, 43, 60000),
        (sum_atomically, 50, 60000),
        (two_dots, 1, 500),
    ],
)
def test_values_and_cycles_do_not_depend_on_threads_or_on_profiling(kernel, programs, rows):
    x = torch.randn(60000 * 32).npu()
    outputs = [torch.zeros_like(x) for _ in range(3)]
    launches = []
    for count, out in zip((1, 2), outputs, strict=False):
        with threads(count):
            launches.append(profiled(lambda out=out: kernel[(programs,)](x, out, rows, 30, 32)))
    kernel[(programs,)](x, outputs[2], rows, 30, 32)
    assert launches[0] == launches[1]
    assert outputs[0].any()
    assert torch.equal(outputs[0], outputs[1])
    assert torch.equal(outputs[0], outputs[2])


@triton.jit
def update_beside_a_dot(a, state, new_state, out):
    row = tl.arange(0, 16)
    at = row[:, None] * 16 + row[None, :]
    before = tl.load(state + row)
    tl.store(out + at, tl.dot(tl.load(a + at), tl.load(a + at)) * 2 + before[None, :])
    tl.store(state + row if new_state is None else new_state + row, before + 1)


@pytest.mark.parametrize("given_twice", [False, True])
def test_both_vector_cores_read_a_state_before_either_overwrites_it(given_twice):
    a, start = torch.randint(-3, 4, (16, 16)).float(), torch.arange(16.0)
    state, out = start.npu(), torch.empty(16, 16, device="npu")
    update_beside_a_dot[(1,)](a.npu(), state, state if given_twice else None, out)
    assert torch.equal(out.cpu(), 2 * a @ a + start)
    assert torch.equal(state.cpu(), start + 1)


@at_release_1_1
def test_an_option_without_effect_is_pointed_out():
    x, out = torch.ones(2, 2048).npu()
    launch = profiled(lambda: two_dots[(1,)](x, out, 2, 32, 32, set_workspace_multibuffer=4))
    assert launch.findings[0]["id"] == "option-without-effect"


@triton.jit
def after_the_last(flags, x, trips, TILE: tl.constexpr):
    """Program 0 waits for program 3, by polling with either a tile or a scalar load."""
    me = tl.program_id(0)
    if me == 0:
        if TILE:
            while tl.sum(tl.load(flags + tl.arange(0, 4), volatile=True)) == 0:
                pass
        else:
            while tl.load(flags + 3) == 0:
                pass
    if me % 3 == 0:
        at = me * 64 + tl.arange(0, 64)
        for _ in range(trips):
            tl.store(x + at, tl.load(x + at) + 1)
        tl.store(flags + me, 1)


@pytest.mark.parametrize("tile", [True, False])
def test_any_spin_is_timed_as_a_wait(tile):
    with threads(1):
        launch = profiled(lambda: after_the_last[(4,)](zeros(4), zeros(256), 100, tile))
    assert launch.cycles > 2 * 100 * (192 + 142)


@pytest.mark.parametrize("count", [1, 2])
def test_the_lowest_program_that_faults_is_reported(count):
    @triton.jit
    def late_fault(x, trips):
        total = 0
        for i in range(trips if tl.program_id(0) == 0 else 0):
            total += tl.load(x + i % 2)
        tl.store(x + 2 + total, 1)

    with threads(count), pytest.raises(piton.MemoryFault, match=r"program \(0, 0, 0\)"):
        profiled(lambda: late_fault[(8,)](zeros(2), 100_000))
