"""Tests integer arithmetic, which the compiler narrows to int32 or treats symbolically."""

import pytest
import torch
from against_eager import check
from torch._inductor.utils import run_and_get_code
from torch.nn import functional

import piton
from piton.frontends.inductor import source


def arange(like, *args, **kwargs):
    return torch.arange(*args, device=like.device, **kwargs)


def test_terms_past_int32():
    def hashes(x):
        i = arange(x, 70_000)
        return (
            i**2 % 1_000_003,
            i * 100_003 % 1_000_003,
            i * 100_003 // 7,
            i * 100_003 > 5,
            (i * 100_003).clamp(max=9),
            (i * 100_003).float(),
            i[:16] * 2_654_435_761,
            i[:16] + 2**31 - 8,
            i[:16] < 2**31 + 5,
            i[:16] <= 2**63 - 1,
            x[i * 100_003 % 50],
            torch.cat([i[:9], i[:20] // (2**63 - 1), i[:9] // 2**40 // 2**40]),
        )

    check(hashes, torch.randn(50), tolerance=0)


def test_terms_that_wrap():
    def wrapping(x):
        i = arange(x, 300)
        return (
            i * 6_364_136_223_846_793_005 % 1000,
            i.int() * 100_000_007 // 3,
            (i.int() * 100_000_007).long(),
            (i * 2**28).int().long(),
            i.to(torch.int8).long(),
            (i - 9).to(torch.uint8) // 3,
            i.bool().long(),
            (i + 2**24).float().long(),
            arange(x, 2**31 - 3, 2**31 + 3, dtype=torch.int32).long(),
            x * 2_654_435_761,
        )

    check(wrapping, torch.arange(5, dtype=torch.int32))


def test_divisions_of_negative_numbers():
    def divisions(data):
        for a in (arange(data, 50) - 25, data, data.int()):
            for b in (7, -7):
                yield from (a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc"), a // 2 // b)

    check(lambda data: list(divisions(data)), torch.arange(50) - 25)


@pytest.mark.parametrize("divide", [torch.floor_divide, torch.remainder, torch.fmod])
def test_an_integer_division_by_zero_is_an_error(divide):
    compiled, a = torch.compile(divide), torch.tensor([7, 8, 9]).npu()
    assert compiled(a, a - 5).tolist() == divide(a.cpu(), a.cpu() - 5).tolist()
    with pytest.raises(piton.KernelAssertionError, match="division by zero"):
        compiled(a, a - 8)


def test_dynamic_sizes_that_outgrow_int32_compile_again():
    def hashes(x):
        i = arange(x, x.shape[0])
        return i * 100_003 % 1_000_003, i * i // 3, (x * x.shape[0]).long(), (i * 70_000).sum()

    compiled = torch.compile(hashes, dynamic=True, fullgraph=True)
    for length in (10, 70_000):
        check(hashes, torch.ones(length, dtype=torch.uint8), compiled=compiled)


def test_data_dependent_sizes():
    def hashes(length):
        count = length.item()
        torch._check(count >= 0)
        return arange(length, count) * 100_003 % 1_000_003

    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        check(hashes, torch.tensor(70_000))


@pytest.mark.parametrize("dynamic", [False, True])
def test_what_fits_int32_stays_in_int32(dynamic):
    def ops(x):
        i = arange(x, x.shape[0])
        return x[(i * 3 + 1) % x.shape[0]] * (i * i // 7 - i).float()[:, None]

    compiled = torch.compile(ops, dynamic=dynamic)
    _, (code,) = run_and_get_code(compiled, torch.randn(100, 64).npu())
    assert "tl.int32" in code and "tl.int64" not in code


def test_an_affine_index_is_a_strided_access():
    def gather(x):
        i = arange(x, 4096)
        return x[i * 2 + 1] + x[-1 - i]

    (gathered,) = check(gather, torch.randn(8192)).launches
    (sliced,) = check(lambda x: x[1::2] + x.flip(0)[:4096], torch.randn(8192)).launches
    assert gathered.cycles == sliced.cycles


# The tensors below take gigabytes, but only the few pages that a test touches are allocated.


def far_apart(values, dim, span):
    """Returns an npu copy whose last slice along `dim` is over `span` elements from its first."""
    strides = list(values.stride())
    strides[dim] += span // (values.shape[dim] - 1) + 1
    options = {"dtype": values.dtype, "device": "npu"}
    return torch.empty_strided(values.shape, strides, **options).copy_(values)


@pytest.mark.parametrize("shape", [(2**19 + 8, 4096), (2**20 + 8, 4096), (2**32 + 8, 1)])
def test_gathers_and_scatters_in_a_large_table(shape):
    def read(table, rows, from_end):
        return functional.embedding(rows, table), table[from_end], table[-5:-4] * 1

    def write(table, rows, values):
        table[rows] = values
        table.index_put_((rows,), values, accumulate=True)

    table, last = torch.empty(shape, dtype=torch.int8, device="npu"), shape[0] - 5
    table[3], table[last] = 1, 2
    rows, from_end = torch.tensor([3, last]).npu(), torch.tensor([3, -5], dtype=torch.int32).npu()
    results = torch.compile(read, dynamic=False)(table, rows, from_end)
    assert [result[:, -1].tolist() for result in results] == [[1, 2], [1, 2], [2]]
    torch.compile(write, dynamic=False)(table, rows[1:], torch.full_like(table[:1], 9))
    assert (table[3, -1].item(), table[last, -1].item()) == (1, 18)


def test_strides_past_int32_in_each_kind_of_kernel():
    def kernels(x, y, query, key, image):
        return (
            x.flip(0) + 1,
            x.sum(0),
            x.cumsum(0),
            x @ y.t() + x[:, :1],
            x.t() @ y,
            functional.scaled_dot_product_attention(query, key, key),
            functional.conv1d(image, image[:, :, :2]),
        )

    shapes = (20, 16), (20, 16), (1, 1, 150, 16), (1, 1, 300, 16), (3, 4, 9)
    args = [torch.randint(-2, 3, shape).half() for shape in shapes]
    # Tiles start past 2^31 too, and not only end there.
    far = [far_apart(arg, -2, 2**31 + 2**29) for arg in args]
    results = torch.compile(kernels, fullgraph=True)(*far)
    for ours, theirs in zip(results, kernels(*(arg.float() for arg in args)), strict=True):
        torch.testing.assert_close(ours.cpu().float(), theirs, atol=4e-3, rtol=4e-3)


def test_a_gradient_compiled_for_small_strides_is_not_used_for_huge_ones():
    compiled = torch.compile(lambda x, y: (x * y).sum(), dynamic=True)
    y = torch.randint(-9, 9, (5, 7)).half()
    for span in (100, 2**31):
        x = torch.ones_like(y, device="npu", requires_grad=True)
        compiled(x, far_apart(y, 0, span)).backward()
        assert torch.equal(x.grad.cpu(), y)


def test_loops_that_count_in_int64(monkeypatch):
    """Axes of 2^31 elements take too long for a test, so small ones are treated as if they were."""
    monkeypatch.setattr(source, "_MAX_LANES", 2**31)

    def kernels(rows, a, image):
        return (
            rows.softmax(1).argmax(1),
            rows.sign().cumsum(1),
            (a @ a.t()).tanh() * a[:, :1],
            functional.conv2d(image, image[:, :, :3, :3], dilation=2),
        )

    args = torch.randn(2, 30_000), torch.randn(40, 24), torch.randn(2, 4, 9, 9)
    _, (code,) = run_and_get_code(check, kernels, *args)
    loops = [line for line in code.splitlines() if "for tile in" in line]
    assert len(loops) >= 4 and all("tl.int64" in line for line in loops)
