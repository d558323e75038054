"""A launch that is only timed takes the cycles of a full run, and changes nothing."""

import runpy

import pytest
import torch
import triton
import triton.language as tl

import piton
from piton import _core, runtime
from piton.profiling.recorder import describe
from piton.target import load_target
from random_kernels.compare import configurations
from random_kernels.reference import evaluate
from random_kernels.statements import generate
from support import profiled


def collected(launch):
    with runtime.current().collecting() as calls:
        launch()
    (call,) = calls
    return call


def assert_timed_as_in_full(launch, tensors):
    before = [tensor.cpu().view(torch.uint8) for tensor in tensors]
    dry = describe(runtime.current().dry_run(*collected(launch)))
    for tensor, old in zip(tensors, before, strict=True):
        assert torch.equal(tensor.cpu().view(torch.uint8), old)
    full = profiled(launch, l2="cold")
    for field in ("cycles", "bytes", "traffic", "flops", "pipes"):
        assert dry[field] == full[field]


@pytest.mark.parametrize("seed", range(100, 120))
def test_random_kernels(seed, tmp_path):
    case = generate(seed)
    (tmp_path / "kernel.py").write_text(case.source)
    kernel = runpy.run_path(str(tmp_path / "kernel.py"))["kernel"]
    memories = evaluate(case).values()
    dtypes = [torch.bool if m.dtype == "int1" else getattr(torch, m.dtype) for m in memories]
    tensors = [
        torch.from_numpy(m.initial()).to(dtype).npu()
        for m, dtype in zip(memories, dtypes, strict=True)
    ]
    args = [tensor[-m.start :] for tensor, m in zip(tensors, memories, strict=True)]
    options = configurations(case)[seed % len(configurations(case))]
    try:
        assert_timed_as_in_full(
            lambda: kernel[case.grid](*args, *case.scalars.values(), **options), tensors
        )
    except piton.CapacityError:
        pytest.skip("the kernel does not fit on the chip")


@triton.jit
def gather(table, rows, out, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.load(rows + tl.program_id(0))
    tl.store(out + tl.program_id(0) * BLOCK + at, tl.exp(tl.load(table + row * BLOCK + at)))


@triton.jit
def work_queue(counter, lengths, out):
    job = tl.atomic_add(counter, 1)
    while job < 100:
        for step in range(tl.load(lengths + job)):
            tl.store(out + job * 8 + tl.arange(0, 8), step)
        job = tl.atomic_add(counter, 1)


@triton.jit
def reads_back(written, read, out):
    tl.store(written, 50)
    for step in range(tl.load(read)):
        tl.store(out + step, step)


@triton.jit
def locked_sum(lock, total, out):
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(total, tl.load(total) + tl.program_id(0))
    tl.atomic_xchg(lock, 0)


@triton.jit
def trips_from_a_dot(x, unused, out):
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tile = tl.load(x + at).to(tl.float16)
    for step in range(tl.max(tl.dot(tile, tile)).to(tl.int32) % 64):
        tl.store(out + step, step)


def integers(count, high=1):
    return torch.randint(high, (count,), dtype=torch.int32).npu()


@pytest.mark.parametrize(
    ("kernel", "high"), [(work_queue, 1), (reads_back, 1), (locked_sum, 1), (trips_from_a_dot, 4)]
)
def test_the_address_slice_is_computed(kernel, high):
    first, out = integers(256, high), integers(800)
    second = first if kernel is reads_back else integers(100, 9)
    assert_timed_as_in_full(lambda: kernel[(7,)](first, second, out), [first, second, out])


def test_only_the_indices_are_in_a_gathers_address_slice():
    args = torch.randn(9, 64).npu(), integers(5, 9), torch.zeros(5, 64).npu()
    uses = _core.uses_of(collected(lambda: gather[(5,)](*args, 64)).kernel.binary)
    assert (uses.reads, uses.writes, uses.address_inputs) == ({0, 1}, {2}, {1})


def test_a_store_outside_its_tensor_still_faults():
    args = torch.randn(9, 64).npu(), integers(5, 9), torch.zeros(4, 64).npu()
    with pytest.raises(piton.MemoryFault, match="in kernel gather"):
        runtime.current().dry_run(*collected(lambda: gather[(5,)](*args, 64)))


def test_a_dry_run_changes_neither_the_clock_nor_the_profile_nor_l2():
    device = runtime.current()
    args = torch.randn(64, 16384).npu(), integers(64, 64), torch.zeros(64, 16384).npu()

    def launch():
        gather[(64,)](*args, 16384)

    call = collected(launch)
    with piton.profile() as recorded, device.clock.running():
        start = device.clock.now()
        cold, warm = (device.dry_run(*call, l2=l2).timing.cycles for l2 in ("carry", "warm"))
        assert device.clock.now() == start
        launch()
        carried = device.dry_run(*call, l2="carry").timing.cycles
        device.dry_run(*call, l2="cold", target=load_target("910B4"))
        launch()
    assert [each.cycles for each in recorded.launches] == [round(cold), round(carried)]
    assert warm < cold and carried < cold


def test_a_dry_run_takes_other_options_and_another_chip():
    args = torch.randn(9, 64).npu(), integers(50, 9), torch.zeros(50, 64).npu()
    call = collected(lambda: gather[(50,)](*args, 64))
    options = {"inject_barrier_all": True}
    dry = describe(runtime.current().dry_run(*call, options=options, target=load_target("910B2")))
    full = profiled(lambda: gather[(50,)](*args, 64, **options), chip="910B2", l2="cold")
    assert (dry.duration_us, dry.options) == (full.duration_us, full.options)
    with pytest.raises(piton.InvalidInputError, match="multibufer"):
        runtime.current().dry_run(*call, options={"multibufer": False})
