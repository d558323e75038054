"""Tests the errors that users see when a kernel or a launch is wrong."""

import pickle

import pytest
import torch
import triton
import triton.language as tl
import triton.language.extra.cann.extension as extension

import piton
from support import at_release_1_1, line_of


@triton.jit
def add(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    left = tl.load(x + at, at < n)
    right = tl.load(y + at, at < n)
    tl.store(x + at, left + right, at < n)


def ones(size=8, dtype=torch.float32):
    return torch.ones(size, dtype=dtype, device="npu")


@pytest.fixture
def overflow():
    with pytest.raises(piton.CapacityError) as raised:
        add[(1,)](ones(), ones(), 8, BLOCK=65536)
    return raised.value


def test_an_overflow_gives_sizes_and_each_live_tile_with_its_line(overflow):
    assert (overflow.memory, overflow.needed, overflow.available) == (
        "UB",
        2 * 4 * 65536,
        192 * 1024,
    )
    lines = [line_of(add, "left ="), line_of(add, "right =")]
    assert [(tile.bytes, tile.file, tile.line) for tile in overflow.tiles] == [
        (4 * 65536, __file__, line) for line in lines
    ]
    for part in (
        "in kernel add",
        "524288 bytes needed",
        "196608 available",
        f"{__file__}:{lines[1]}",
    ):
        assert part in str(overflow)


def test_an_overflow_suggests_the_largest_power_of_two_that_fits(overflow):
    assert "It would fit with BLOCK=16384." in str(overflow)
    x = ones()
    add[(1,)](x, ones(), 8, **overflow.suggestion)
    assert x.tolist() == [2] * 8


def test_an_overflow_is_what_the_real_toolchain_raises(overflow):
    assert isinstance(overflow, triton.compiler.errors.MLIRCompilationError)
    assert "ub overflow, requires 4194304 bits while 1572864 bits available!" in str(overflow)
    assert str(pickle.loads(pickle.dumps(overflow))) == str(overflow)


@triton.jit
def assembly(x):
    tl.store(x, tl.inline_asm_elementwise("nop", "=r,r", [tl.load(x)], tl.float32, True, 1))


@triton.jit
def doubles(x):
    tl.store(x, tl.load(x).to(tl.float64).to(tl.float32))


@triton.jit
def packed_mask(x):
    extension.compile_hint(tl.load(x + tl.arange(0, 8)), "bitwise_mask")


@pytest.mark.parametrize(
    ("kernel", "text", "name"),
    [
        (assembly, "inline_asm", "inline assembly"),
        (doubles, "float64", "fp64"),
        (packed_mask, "compile_hint", "bitwise_mask"),
    ],
)
def test_what_is_not_supported_is_named_with_its_line(kernel, text, name):
    with pytest.raises(piton.UnsupportedError, match=name) as raised:
        kernel[(1,)](ones())
    error = raised.value
    assert (error.kernel, error.file, error.line) == (
        kernel.__name__,
        __file__,
        line_of(kernel, text),
    )


def test_a_cpu_tensor_is_refused_by_name():
    with pytest.raises(piton.Error, match="argument 'y' cannot be accessed"):
        add[(1,)](ones(), torch.ones(8), 8, BLOCK=8)


@triton.jit
def store_through(address):
    tl.store(tl.load(address).to(tl.pointer_type(tl.float32)), 7.0)


def test_no_pointer_reaches_the_host_or_a_freed_tensor():
    host, freed = torch.zeros(1 << 20), ones(1 << 22)
    addresses = [
        torch.tensor([address]).npu() for address in (host.data_ptr(), freed.data_ptr(), 0, -1)
    ]
    del freed
    for address in addresses:
        with pytest.raises(piton.MemoryFault, match="in no npu tensor"):
            store_through[(1,)](address)
    assert not host.any()


@at_release_1_1
def test_too_many_programs_are_refused_with_a_fix(monkeypatch):
    x = ones(70000)
    with pytest.raises(piton.LimitError, match="TRITON_ALL_BLOCKS_PARALLEL=1"):
        add[(70000,)](x, x, 70000, BLOCK=1)
    monkeypatch.setenv("TRITON_ALL_BLOCKS_PARALLEL", "1")
    triton.jit(add.fn)[(70000,)](x, x, 70000, BLOCK=1)
    assert torch.equal(x.cpu(), torch.full((70000,), 2.0))


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"multi_buffer": True}, KeyError),
        ({"force_simt_only": True}, piton.UnsupportedError),
        ({"tile_mix_cube_loop": 0}, piton.InvalidInputError),
        ({"limit_auto_multi_buffer_of_local_buffer": "all"}, piton.InvalidInputError),
    ],
    ids=str,
)
def test_a_bad_option_is_named(options, error):
    with pytest.raises(error, match=next(iter(options))):
        add[(1,)](ones(), ones(), 8, BLOCK=8, **options)
