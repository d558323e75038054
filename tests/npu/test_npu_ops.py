"""Tests how PyTorch's ops run on the npu device, and how they are reported to the runtime."""

import concurrent.futures
import copy

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.nn import functional

from piton.errors import UnsupportedError


@pytest.fixture
def x():
    return torch.arange(12.0).reshape(3, 4).npu()


@pytest.mark.parametrize(
    ("expression", "reported"),
    [
        ("x + x", ("aten::add", 144, 0)),
        ("x.topk(2)", ("aten::topk", 48 + 24 + 48, 0)),
        ("x @ x.t()", ("aten::mm", 48 + 48 + 36, 2 * 3 * 4 * 3)),
        ("x.half()", ("aten::_to_copy", 48 + 24, 0)),
        ("x.clone()", ("aten::clone", 96, 0)),
        ("x[0].copy_(x[1])", ("aten::copy_", 32, 0)),
        ("x.zero_()", ("aten::zero_", 48, 0)),
        ("torch.ones_like(x)", ("aten::ones_like", 48, 0)),
        ("torch.randn(5, device='npu')", ("aten::randn", 20, 0)),
        ("F.conv1d(x[None], x[:, :2][None])", ("aten::convolution", 48 + 24 + 12, 2 * 3 * 3 * 2)),
        ("F.rms_norm(x, (4,))", ("aten::rms_norm", 96, 0)),
        (
            "F.scaled_dot_product_attention(x, x, x)",
            ("aten::scaled_dot_product_attention", 192, 2 * 2 * 3 * 3 * 4),
        ),
    ],
)
def test_computing_op_is_reported_once(runtime, x, expression, reported):
    eval(expression, {"torch": torch, "F": functional, "x": x})
    assert runtime.ops == [reported]


@pytest.mark.parametrize(
    "expression",
    [
        "x.view(-1)[2:].unsqueeze(0).expand(2, -1).t().detach()",
        "x.view(torch.int32).split(1), x.unsqueeze_(0), x.contiguous()",
        "torch.empty_like(x), x.new_empty(3), torch.empty(2, device='npu')",
        "x.cpu().npu(), x.copy_(torch.ones(3, 4)), x.to('cpu', torch.float16), x.tolist()",
        "x[0, 0].item(), bool(x[0, 1]), repr(x), f'{x[0, 0]:.1f}'",
    ],
)
def test_views_allocation_and_transfers_are_not_reported(runtime, x, expression):
    eval(expression, {"torch": torch, "x": x})
    assert runtime.ops == []


def test_repr_names_the_device():
    assert repr(torch.tensor([1.5, 2.0]).npu()) == "tensor([1.5000, 2.0000], device='npu:0')"


def test_in_place_op_writes_through_a_strided_view(x):
    x[:, 1::2].mul_(-1)
    assert x[1].tolist() == [4, -5, 6, -7]


def test_lazy_conjugate_is_honoured():
    z = torch.tensor([[1 + 2j]]).npu()
    assert (z.conj() @ z).item() == 5
    assert z.conj().cpu().item() == 1 - 2j


@pytest.mark.parametrize(
    "expression",
    [
        "x + cpu",
        "cpu @ x.t()",
        "torch.cat([x, cpu])",
        "torch.neg(x, out=cpu)",
        "cpu[0, 0].add_(x[0, 0])",
    ],
)
def test_mixing_devices_fails(x, expression):
    with pytest.raises(RuntimeError, match="same device"):
        eval(expression, {"torch": torch, "x": x, "cpu": torch.ones(3, 4)})


def test_cpu_scalars_and_indices_are_allowed(x):
    x[torch.tensor([True, False, False])] = 1
    assert (torch.tensor(2.0) * x[torch.tensor([0, 2]), 1]).tolist() == [2, 18]


def test_second_device_does_not_exist():
    with pytest.raises(RuntimeError, match="one NPU"):
        torch.ones(1, device="npu:1")
    with pytest.raises(RuntimeError, match="one NPU"):
        torch.ones(1).npu(1)


def test_sparse_tensors_are_refused(x):
    with pytest.raises(UnsupportedError, match="dense"):
        x.to_sparse()


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32, np.uint64])
@pytest.mark.parametrize(
    "expression", ["a + b", "b - a", "a * b", "~a", "a < b", "a >= 4", "a.max()", "a.argmin()"]
)
def test_unsigned_ops_match_numpy_over_the_whole_range(dtype, expression):
    top = np.iinfo(dtype).max
    a, b = np.array([top, 3, top // 2 + 1], dtype), np.array([2, top - 1, 5], dtype)
    expected = np.asarray(eval(expression, {"a": a, "b": b}))
    result = eval(expression, {"a": torch.tensor(a).npu(), "b": torch.tensor(b).npu()})
    np.testing.assert_array_equal(result.cpu().numpy(), expected, strict=True)


def test_widened_op_in_place():
    a = torch.tensor([65535, 1, 2], dtype=torch.uint16).npu()
    a[:2].add_(2)
    assert a.tolist() == [1, 3, 2]


def test_uint64_division_is_refused_only_where_it_would_be_wrong():
    a = torch.tensor(np.array([9, 2**63], np.uint64)).npu()
    assert (a[:1] // 2).tolist() == [4]
    with pytest.raises(UnsupportedError, match="uint64"):
        a // 2


def test_bool_and_half_ops_that_the_cpu_lacks():
    assert torch.tensor([False, True]).npu().argmax().item() == 1
    points = torch.tensor([[0, 0], [3, 4]], dtype=torch.float16).npu()
    distances = torch.cdist(points, points)
    assert (distances.dtype, distances.tolist()) == (torch.float16, [[0, 5], [5, 0]])


def test_half_matmul_accumulates_in_fp32():
    ones = torch.ones(1, 4096, dtype=torch.bfloat16, device="npu")
    product = ones @ ones.t()
    assert (product.dtype, product.item()) == (torch.bfloat16, 4096)


def draws():
    ones = torch.ones(32, device="npu")
    samples = [torch.randn(4, device="npu"), torch.rand_like(ones), functional.dropout(ones)]
    return torch.cat([*samples, torch.randperm(9, device="npu"), ones.uniform_()]).tolist()


@pytest.mark.parametrize("owner", ["torch", "torch.npu"])
def test_seeding_repeats(owner):
    seed = eval(owner).manual_seed
    seed(3)
    first, second = draws(), draws()
    seed(3)
    assert draws() == first != second
    assert torch.npu.initial_seed() == 3


def test_npu_and_cpu_streams_are_independent():
    torch.manual_seed(0)
    expected = torch.rand(4)
    torch.manual_seed(0)
    assert not torch.equal(torch.rand(4, device="npu").cpu(), expected)
    draws()
    assert torch.equal(torch.rand(4), expected)


def test_the_state_is_a_seed_and_an_offset_that_kernels_can_move():
    torch.manual_seed(7)
    generator = torch.npu.default_generators[0]
    first, second = torch.rand(64, device="npu"), torch.rand(64, device="npu")
    state = generator.get_state()
    assert state.view(torch.int64).tolist() == [7, 8]
    assert not first.equal(second)
    state.view(torch.int64)[1] = 4
    generator.set_state(state)
    assert torch.rand(64, device="npu").equal(second)
    assert generator.set_offset(0).get_offset() == 0
    assert torch.rand(64, device="npu").equal(first)
    with pytest.raises(RuntimeError, match="multiple of 4"):
        generator.set_offset(3)


def test_the_state_can_be_saved_and_restored_among_fake_tensors():
    state = torch.npu.get_rng_state()
    with FakeTensorMode(), torch.random.fork_rng(device_type="npu"):
        torch.npu.manual_seed(torch.npu.initial_seed() ^ 1)
    assert torch.npu.get_rng_state().equal(state)


@pytest.mark.parametrize("dropout", [0.0, 0.5])
def test_attention_moves_the_generator_only_if_it_drops(dropout):
    x, state = torch.ones(1, 2, 8, 16, device="npu"), torch.npu.get_rng_state()
    functional.scaled_dot_product_attention(x, x, x, dropout_p=dropout)
    assert torch.npu.get_rng_state().equal(state) == (dropout == 0)


def test_the_draws_of_successive_ops_are_independent():
    draws = torch.stack([torch.randn(4, device="npu") for _ in range(2000)]).cpu()
    pairs = torch.cat([draws[:-1], draws[1:]], 1)
    assert (pairs.T.cov() - torch.eye(8)).abs().max() < 0.12


def test_a_state_that_the_first_release_stored_loads():
    stored = torch.Generator().manual_seed(7 ^ 0x9E3779B97F4A7C15).get_state()
    draws = []
    for _ in range(2):
        torch.npu.set_rng_state(stored)
        draws.append(torch.rand(8, device="npu"))
    assert torch.npu.initial_seed() == 7 and draws[0].equal(draws[1])
    with pytest.raises(RuntimeError, match="size"):
        torch.npu.set_rng_state(stored[:100])


def test_generator_for_the_device():
    generator = torch.Generator(device="npu").manual_seed(5)
    twin = copy.deepcopy(generator)
    assert generator.device.type == "npu"
    assert isinstance(generator, torch.Generator)
    assert isinstance(torch.default_generator, torch.Generator)
    first, second = (torch.rand(3, device="npu", generator=g) for g in (generator, twin))
    assert torch.equal(first, second)
    with pytest.raises(RuntimeError, match="Expected a 'npu' device type"):
        torch.rand(3, device="npu", generator=torch.Generator())


def test_ops_run_on_any_thread(runtime, x):
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        sums = list(pool.map(lambda n: (x * n).sum().item(), range(8)))
    assert sums == [66 * n for n in range(8)]
    assert len(runtime.ops) == 16


def test_cpu_autocast_leaves_npu_ops_alone(x):
    with torch.autocast("cpu"):
        assert (x @ x.t()).dtype == torch.float32


def test_integer_tensors_take_fills_that_the_cpu_refuses():
    whole = torch.zeros(1000, dtype=torch.int32, device="npu")
    whole[0] = 2**31
    whole[1:3].fill_(2**32 + 5)
    assert whole[:4].tolist() == [-(2**31), 5, 5, 0]
    assert set(whole.uniform_(2, 5).tolist()) == {2, 3, 4}
    normal = torch.randn(1000, dtype=torch.int32, device="npu")
    assert normal.dtype == torch.int32
    assert 600 < int((normal == 0).sum()) < 760  # 68% lie within one deviation


def test_a_copy_between_overlapping_strided_views_reads_first():
    rows = torch.arange(12.0).view(2, 3, 2)
    moved = rows.npu()
    moved[:, 1:] = moved[:, :-1]
    assert torch.equal(moved.cpu(), rows[:, [0, 0, 1]])


@pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel")
def test_a_librarys_kernels_replace_composite_ops_and_their_parts():
    x = torch.tensor([[1.0, 3.0]]).half().npu()
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("diff", lambda x, *others: x + 10, "PrivateUse1")
        library.impl("native_layer_norm", lambda x, *others: (x + 20, x, x), "PrivateUse1")
        assert torch.diff(x).tolist() == [[11, 13]]
        assert torch.layer_norm(x, (2,)).tolist() == [[21, 23]]
    assert (torch.diff(x).tolist(), torch.layer_norm(x, (2,)).tolist()) == ([[2]], [[-1, 1]])


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_histc_counts_integers(dtype):
    counts = torch.histc(torch.tensor([0, 3, 3, 1, 9], dtype=dtype).npu(), 4, 0, 3)
    assert (counts.tolist(), counts.dtype) == ([1, 1, 0, 2], dtype)
