"""Tests masks, views, block pointers, descriptors and out-of-bounds accesses."""

import inspect
from unittest import mock

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import piton
from piton import runtime
from piton.runtime.output import WarnOnce
from values.harness import assert_same, npu, poisoned


def _line_of(kernel, text):
    lines, first = inspect.getsourcelines(kernel.fn)
    return first + next(index for index, line in enumerate(lines) if text in line)


@triton.jit
def _mark(x, stride, WIDE: tl.constexpr, TILE: tl.constexpr):
    index = tl.arange(0, 3) if TILE else tl.program_id(0)
    tl.store(x + (index.to(tl.int64) if WIDE else index) * stride, 1)


def test_int32_offsets_wrap():
    x = torch.empty(2**31 + 1, dtype=torch.int8, device="npu")
    with pytest.raises(piton.MemoryFault) as raised:
        _mark[(3,)](x, 2**30, False, False)
    assert (raised.value.kernel, raised.value.line) == ("_mark", _line_of(_mark, "tl.store"))
    x[:: 2**30] = 0
    _mark[(3,)](x, 2**30, True, False)
    assert x[:: 2**30].tolist() == [1, 1, 1]


@pytest.mark.parametrize("wide", [False, True])
def test_strides_within_a_dma_are_64_bits_wide_as_on_ascend(wide):
    x = torch.empty(2**31 + 1, dtype=torch.int8, device="npu")
    x[:: 2**30] = 0
    _mark[(1,)](x, 2**30, wide, True)
    assert x[:: 2**30].tolist() == [1, 1, 1]


@triton.jit
def _masked_loads(x, indices, out):
    i = tl.arange(0, 8) - 4
    tl.store(out + 4 + i, tl.load(x + i, i >= 0, other=-1))
    loaded = tl.load(indices + tl.arange(0, 4))
    tl.store(out + 8 + tl.arange(0, 4), tl.load(x + loaded, loaded >= 0, other=-1))


def test_masked_loads_touch_no_memory():
    out = poisoned(12)
    _masked_loads[(1,)](npu([10.0, 20, 30, 40]), npu([3, -(2**40), 0, -1]), out)
    assert out.tolist() == [-1, -1, -1, -1, 10, 20, 30, 40, 40, -1, 10, -1]


@triton.jit
def _increment_discretely(x, n):
    i = tl.arange(0, 4096) - 2048
    inside = (i > -1) & (n > i)
    tl.store(x + i, tl.load(x + i, inside) + 1, inside)
    tl.store(x + 2**20, tl.load(x - 2**20, n < 0), n < 0)


def test_masked_stores_touch_no_memory():
    x = npu([1.0, 2, 3])
    _increment_discretely[(1,)](x, 3)
    assert x.tolist() == [2, 3, 4]


@triton.jit
def _copy(x, out, source_step, target_step):
    i = tl.arange(0, 4)
    tile = tl.load(x + i * source_step)
    tl.store(out + i * target_step, tile)


@pytest.mark.parametrize(("step", "expected"), [(2, [1, 3, 0, 0]), (-1, [1, 0, 0, 0])])
def test_an_out_of_bounds_load_warns_and_reads_zero(step, expected):
    out = poisoned(4)
    # A line warns only once in a process.
    with mock.patch.object(runtime.current(), "warn_once", WarnOnce()):  # noqa: SIM117
        with pytest.warns(piton.StrayLoadWarning) as caught:
            _copy[(1,)](npu([1.0, 2, 3, 4]), out, step, 1)
    assert caught[0].lineno == _line_of(_copy, "tl.load")
    assert out.tolist() == expected


def test_each_line_with_an_out_of_bounds_load_warns():
    @triton.jit
    def two_strays(x, out):
        before = tl.load(x - 1)
        after = tl.load(x + 4)
        tl.store(out, before + after)

    with pytest.warns(piton.StrayLoadWarning) as caught:
        two_strays[(3,)](npu([1.0, 2, 3, 4]), poisoned(1))
    assert [warning.lineno for warning in caught] == [
        _line_of(two_strays, text) for text in ("x - 1", "x + 4")
    ]


@pytest.mark.parametrize("step", [2, -1, 2**28])
def test_an_out_of_bounds_store_is_a_fault(step):
    with pytest.raises(piton.MemoryFault) as raised:
        _copy[(1,)](npu([1.0, 2, 3, 4]), poisoned(4), 1, step)
    assert raised.value.line == _line_of(_copy, "tl.store")


@triton.jit
def _add_in_place(x, row_stride, column_stride):
    pointers = x + tl.arange(0, 2)[:, None] * row_stride + tl.arange(0, 2)[None, :] * column_stride
    tl.store(pointers, tl.load(pointers) + 100)


def test_a_view_with_gaps():
    t = npu(torch.arange(12.0).view(2, 6))
    _add_in_place[(1,)](t[:, 2:4], 6, 1)
    assert t.tolist() == [[0, 1, 102, 103, 4, 5], [6, 7, 108, 109, 10, 11]]


@triton.jit
def _slide(x, out, PADDING: tl.constexpr):
    block = tl.make_block_ptr(x, (4,), (1,), (-2,), (4,), (0,))
    for trip in range(3):
        tile = tl.load(block, boundary_check=(0,), padding_option=PADDING)
        tl.store(out + trip * 4 + tl.arange(0, 4), tile)
        block = tl.advance(block, (4,))


@pytest.mark.parametrize(("padding", "fill"), [("zero", 0), ("", 0), ("nan", float("nan"))])
def test_a_block_pointer_checks_both_ends(padding, fill):
    out = poisoned(12)
    _slide[(1,)](npu(torch.arange(1.0, 9))[2:], out, padding)
    assert_same(out, [fill, fill, 3, 4, 5, 6, *[fill] * 6])


@triton.jit
def _spread_block(x, out, ORDER: tl.constexpr):
    block = tl.make_block_ptr(x, (2, -1), (2, 3), (0, 0), (2, 2), ORDER)
    tl.store(out + tl.arange(0, 2)[:, None] + 5 * tl.arange(0, 2)[None, :], tl.load(block))


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_block_pointer_is_only_arithmetic(order):
    out = npu(torch.zeros(10))
    _spread_block[(1,)](npu(torch.arange(10.0)), out, order)
    assert out.tolist() == [0, 2, 0, 0, 0, 3, 5, 0, 0, 0]


@triton.jit
def _shift_blocks(source, target):
    row, column = tl.program_id(0) * 4, tl.program_id(1) * 8
    target.store([row, column], source.load([row - 1, column + 4]) + 1)


@triton.jit
def _describe_and_shift(x, out, rows, columns):
    source = tl.make_tensor_descriptor(x, [rows, columns], [24, 1], [4, 8])
    _shift_blocks(source, tl.make_tensor_descriptor(out, [rows, columns], [24, 1], [4, 8]))


@pytest.mark.parametrize("made_on", ["device", "host"])
def test_tensor_descriptors(made_on):
    x, out = npu(torch.randn(10, 24)), npu(torch.zeros(10, 24))
    if made_on == "device":
        _describe_and_shift[(3, 3)](x, out, 10, 20)
    else:
        _shift_blocks[(3, 3)](*(TensorDescriptor.from_tensor(t[:, :20], [4, 8]) for t in (x, out)))
    expected = torch.zeros(10, 24)
    expected[:, :20] = 1
    expected[1:, :16] += x.cpu()[:-1, 4:20]
    assert_same(out, expected)


@triton.jit
def _follow(table, out):
    rows, columns = tl.arange(0, 3)[:, None], tl.arange(0, 5)[None, :]
    pointers = tl.load(table + rows).to(tl.pointer_type(tl.float32))
    tl.store(out + rows * 5 + columns, tl.load(pointers + columns))
    last = tl.load(table + 2).to(tl.pointer_type(tl.float32))
    tl.store(last + columns, -tl.load(last + columns))


def test_pointers_loaded_from_memory():
    rows = torch.randn(3, 5)
    tensors, out = [npu(row) for row in rows], poisoned((3, 5))
    _follow[(1,)](npu([tensor.data_ptr() for tensor in tensors]), out)
    assert_same(out, rows)
    assert_same(tensors[2], -rows[2])


@triton.jit
def _pick_and_reinterpret(a, b, out):
    i = tl.arange(0, 4)
    tl.store(out + i, tl.load(tl.where(i % 2 == 0, a + i, b + i)))
    tl.store(out + 4 + i, tl.load((a + 1).to(tl.pointer_type(tl.int8)) + i))


def test_pointers_selected_and_cast():
    a, b = npu([1, 0x05040302, 6, 7], torch.int32), npu([-1, -2, -3, -4], torch.int32)
    out = poisoned(8, torch.int32)
    _pick_and_reinterpret[(1,)](a, b, out)
    assert out.tolist() == [1, -2, 6, -4, 2, 3, 4, 5]


@triton.jit
def _look_up_narrowly(x, out, start, DTYPE: tl.constexpr):
    i = tl.arange(0, 8)
    tl.store(out + i, tl.load(x + (i + start).to(DTYPE).to(tl.int32)))


@pytest.mark.parametrize(("dtype", "start"), [("int8", 124), ("uint8", 252), ("uint8", 130)])
def test_narrow_indices_wrap(dtype, start):
    out = poisoned(8, torch.int64)
    _look_up_narrowly[(1,)](npu(range(-128, 512))[128:], out, start, getattr(tl, dtype))
    assert_same(out, (torch.arange(8) + start).to(getattr(torch, dtype)).long())
