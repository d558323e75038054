"""Tests what Dynamo and Inductor handle differently from one release of PyTorch to the next."""

import types

import pytest
import torch
from against_eager import check
from torch.nn import functional

import piton
from piton.compat.inductor import releases, startup


def test_ldexp():
    values = torch.tensor([1.5, -3e-20, 7e20, 0.0, torch.inf])
    check(torch.ldexp, values, torch.tensor([-3, 100, -101, 9, -2]), tolerance=0)


def test_a_remainder_does_not_round_a_number_to_16_bits():
    check(lambda x: (x % 0.1, 1000.3 % x), torch.tensor([7.03, 100.0625]).half())


@pytest.mark.filterwarnings("ignore:var_mean")
def test_the_mean_of_nothing_is_nan():
    check(lambda x, y: (*torch.var_mean(x), *torch.var_mean(y, 1)), torch.ones(0), torch.ones(9, 0))


def test_a_value_saved_for_the_backward_pass_is_not_rounded_in_the_forward_one():
    x = torch.tensor([2**-14], dtype=torch.float16, device="npu", requires_grad=True)
    assert torch.compile(lambda x: (x.cumsum(0).exp() - 1) * 2**14)(x).item() == pytest.approx(
        1, abs=0.01
    )


def test_an_assertion_in_a_graph():
    check(lambda x, y: functional.binary_cross_entropy(x, y), torch.rand(30), torch.rand(30))

    @torch.compile(fullgraph=True)
    def root(x):
        torch._assert_async((x >= 0).all(), "a negative number")
        return x.sqrt()

    assert root(torch.tensor([4.0, 9.0]).npu()).tolist() == [2, 3]
    with pytest.raises(piton.KernelAssertionError, match="a negative number"):
        root(torch.tensor([4.0, -9.0]).npu())


def test_an_op_on_the_host_has_the_layout_that_the_graph_expects():
    check(
        lambda x: torch.nonzero_static(x, size=5) + 1,
        torch.eye(3),
        on_host=["aten::nonzero_static"],
    )


@pytest.mark.filterwarnings("ignore:Dynamo does not know")
def test_generators_work_inside_a_compiled_function():
    generator = torch.Generator("npu")

    def noisy(x):
        torch.npu.set_rng_state(torch.npu.get_rng_state())
        generator.manual_seed(3)
        return x + torch.rand(4, device="npu", generator=generator)

    x = torch.ones(4).npu()
    assert torch.equal(torch.compile(noisy)(x), noisy(x))


def test_streams_work_inside_a_compiled_function():
    side = torch.npu.Stream()

    def overlapped(x):
        with torch.npu.stream(side):
            y = x + 1
        return y * 2

    assert torch.compile(overlapped)(torch.ones(2).npu()).tolist() == [4, 4]


@pytest.mark.skipif(not releases.CAN_CACHE, reason="this torch cannot cache npu graphs")
def test_a_second_compile_comes_from_the_disk_cache():
    counters, x = torch._dynamo.utils.counters, torch.ones(3).npu()
    for _ in range(2):
        torch.compiler.reset()
        counters.clear()
        assert torch.compile(lambda x: x * 3 + 17)(x).tolist() == [20] * 3
    assert counters["inductor"]["fxgraph_cache_hit"] == 1, counters


def test_nothing_compiles_after_a_patch_has_failed(monkeypatch):
    inductor = types.SimpleNamespace(compile_fx=lambda: "compiled without the patch")
    monkeypatch.setattr(startup, "_when_imported", lambda name, action: action(inductor))

    def register():
        raise piton.UnsupportedError("its target is missing")

    startup.before_first_compile(register)
    for _ in range(2):
        with pytest.raises(piton.Error, match="its target is missing"):
            inductor.compile_fx()
