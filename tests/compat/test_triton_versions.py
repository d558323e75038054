"""A kernel has the meaning and the IR of Triton 3.6, whichever Triton is installed."""

import re

import pytest
import torch
import triton
import triton.language as tl

from values.harness import assert_same, elementwise, npu, poisoned


@triton.jit
def one_half():
    return 0.5


@triton.jit
def with_numbers(x):
    tl.static_assert(tl.maximum(x, 0.1).dtype == tl.float32)
    tl.static_assert(tl.clamp(x, 0.0, 1.0).dtype == tl.float32)
    tl.static_assert(tl.fma(x, 2.0, x).dtype == tl.float32)
    tl.static_assert((x * one_half()).dtype == tl.float32)
    tl.static_assert((x * 0.5).dtype == tl.float16)
    return x < 0.1, x.to(tl.int8) < 300


def test_a_number_widens_a_comparison_but_not_a_product():
    x = torch.tensor([0.1, 0.2]).half()  # The first rounds down.
    below, in_range = elementwise(with_numbers, [x], [torch.bool] * 2)
    assert below.tolist() == [True, False]
    assert in_range.all()


@triton.jit
def negate(x):
    return -x


def test_negation_subtracts_from_zero():
    x = torch.tensor([0.0, -0.0, 1.0])
    assert_same(elementwise(negate, [x], [torch.float32])[0], 0 - x, signed_zeros=True)


@triton.jit
def widened(x):
    tl.static_assert(tl.minimum(x, x).dtype == tl.float32)
    tl.static_assert(tl.cumprod(x).dtype == tl.float32)
    tl.static_assert(tl.max(x, 0, return_indices=True)[0].dtype == tl.float32)
    return tl.cumsum(x)


def test_scans_and_extremes_of_bf16_are_in_fp32():
    x = torch.tensor([256.0, 1.0, 1.0, 1.0]).bfloat16()
    assert_same(elementwise(widened, [x], [torch.float32], block=4)[0], x.float().cumsum(0))


@triton.jit
def through_table(table, out):
    rows = table.to(tl.pointer_type(tl.pointer_type(tl.float32)))
    tl.store(out, tl.load(tl.load(rows + 1)))


def test_a_pointer_to_a_pointer():
    rows, out = [npu([1.0]), npu([2.0])], poisoned(1)
    through_table[(1,)](npu([row.data_ptr() for row in rows]), out)
    assert out.item() == 2


@triton.jit
def next_rows(block):
    return block.advance((2, 0))


@triton.jit
def sum_row_pairs(x: tl.const, out, rows, skip):
    block = tl.make_block_ptr(x, (rows, 3), (3, 1), (0, 0), (2, 3), (1, 0))
    if skip > 0:
        block = tl.advance(block, (2, 0))
    total = tl.zeros((2, 3), block.dtype.element_ty.scalar)
    for _ in range(3):
        total += tl.load(block, boundary_check=(0,), padding_option="zero", cache_modifier=".cg")
        block = next_rows(block)
    tl.debug_barrier()
    tl.store(tl.make_block_ptr(out, (2, 3), (3, 1), (0, 0), (2, 3), (1, 0)), total)


@pytest.mark.filterwarnings("error")
def test_block_pointers_pass_through_branches_loops_and_calls():
    x, out = torch.arange(21.0).view(7, 3), poisoned((2, 3))
    text = sum_row_pairs[(1,)](npu(x), out, 7, 2).asm["ttir"]
    assert_same(out, torch.stack([x[2::2].sum(0), x[3::2].sum(0)]))
    assert text.count('"tt.make_tensor_ptr"') == text.count('"tt.advance"') == 2
    assert "extern_elementwise" not in text
    assert '"gpu.barrier"()' in text
    (load,) = re.findall(r'"tt\.load"\(%[\w.#]+\) (.*) loc', text)
    assert load.startswith("<{boundaryCheck = array<i32: 0>, cache = 3 : i32, evict = 1 : i32")
    assert load.endswith("padding = 1 : i32}> : (!tt.ptr<tensor<2x3xf32>>) -> tensor<2x3xf32>")


@triton.jit
def misuse(x, HOW: tl.constexpr):
    block = tl.make_block_ptr(x, (4,), (1,), (0,), (4,), (0,))
    if HOW == "mask":
        tl.load(block, mask=True)
    elif HOW == "distinct axes":
        tl.load(block, boundary_check=(1,))
    elif HOW == "mismatch":
        tl.store(block, tl.zeros((4,), tl.float16))
    elif HOW == "32 bit":
        tl.load(tl.advance(block, (tl.program_id(0).to(tl.int64),)))
    else:
        tl.load(x, boundary_check=(0,))


@pytest.mark.parametrize("how", ["mask", "distinct axes", "mismatch", "32 bit", "Use a mask"])
def test_a_misused_block_pointer_is_refused(how):
    with pytest.raises(triton.CompilationError, match=how) as raised:
        misuse[(1,)](npu([0.0] * 4), how)
    assert how in raised.value.error_message


def test_later_names_are_absent():
    assert not any(hasattr(tl, name) for name in ("squeeze", "expect_zero", "atomic_load"))
