"""Tests that an op on 16-bit tensors gives the fp32 result, rounded once.

`opinfo_sweep` tries every op.
"""

import gc
import weakref
from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn import functional

from piton.npu import widening

DTYPES = [torch.float16, torch.bfloat16]
ROWS = 16384

EXPRESSIONS = [
    "F.cross_entropy(x, labels)",
    "F.cross_entropy(x, labels.masked_fill(labels % 2 == 0, -100))",
    "F.cross_entropy(x, labels, y[0].abs().detach(), label_smoothing=0.1)",
    "F.cross_entropy(x.t()[None], labels[None])",
    "F.nll_loss(x, labels)",
    "F.kl_div(x, y.abs().detach(), reduction='batchmean')",
    "F.l1_loss(x, y)",
    "F.triplet_margin_with_distance_loss(x, y, x.flip(0).detach())",
    "F.mse_loss(x, y, weight=y.abs().detach())",
    "F.layer_norm(x, (8,), y[0], y[1])",
    "F.batch_norm(x, None, None, y[0], y[1], training=True)",
    "F.linear(x.view(2, -1, 8).transpose(0, 1), y[:8], y[8])",
    "F.normalize(x, dim=0)",
    "F.scaled_dot_product_attention(x[:64], y[:64], y[64:128])",
    "torch.einsum('ij,kj->j', x, y)",
    "3 / x",
]


def operands(dtype):
    x, y = torch.randn(2, ROWS, 8).to(dtype)
    return {"x": x, "y": y, "labels": torch.randint(8, (ROWS,))}


def evaluate(expression, values, device, dtype):
    """Returns the result, and the gradients of x and y."""
    names = {n: t.to(device, dtype if t.is_floating_point() else None) for n, t in values.items()}
    leaves = [names["x"].requires_grad_(), names["y"].requires_grad_()]
    result = eval(expression, {"torch": torch, "F": functional, **names})
    seed = (torch.arange(result.numel()) % 3 + 1).view(result.shape).to(result)
    return [result, *torch.autograd.grad(result, leaves, seed, materialize_grads=True)]


def assert_rounded_once(got, wide, dtype):
    expected = [tensor.to(dtype) for tensor in wide]
    torch.testing.assert_close(got, expected, rtol=0, atol=0, check_device=False)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_an_op_of_several_steps_and_its_gradients(expression, dtype):
    values = operands(dtype)
    expected = evaluate(expression, values, "cpu", torch.float32)
    assert_rounded_once(evaluate(expression, values, "npu", dtype), expected, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "expression",
    [
        "x.rsqrt()",
        "x + 0.1",
        "torch.add(x, y, alpha=0.3)",
        "x * labels[:, None].mul(4099)",
        "y[:8].clone().index_add_(0, labels, x)",
        "y[:8].clone().index_put_((labels,), x, accumulate=True)",
        "y[:8].scatter_add(0, labels[:, None].expand(-1, 8), x)",
        "torch._foreach_addcmul([x, y], [y, x], [y, y], torch.tensor([0.1, 0.3]))[1]",
        "F.layer_norm(x, (8,), y[0].float(), y[1].float())",
        "torch.linspace(0.1, 3000, 999, dtype=x.dtype, device=x.device)",
    ],
)
def test_a_single_op(expression, dtype):
    values = {name: t.abs() for name, t in operands(dtype).items()}
    wide = {name: t.float() if t.is_floating_point() else t for name, t in values.items()}
    on_npu = {name: t.npu() for name, t in values.items()}
    got, expected = (
        eval(expression, {"torch": torch, "F": functional, **v}) for v in (on_npu, wide)
    )
    assert_rounded_once([got], [expected], dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("optimiser", [torch.optim.SGD, torch.optim.AdamW, torch.optim.Adagrad])
def test_a_fused_optimisers_step(optimiser, dtype):
    weights, gradient = torch.randn(2, 1001).to(dtype)
    got, expected = weights.npu(), weights.float()
    for parameter in (got, expected):
        parameter.requires_grad_().grad = gradient.to(parameter)
        optimiser([parameter], lr=0.1, weight_decay=0.1, fused=True).step()
    assert_rounded_once([got], [expected], dtype)


def test_ops_defined_by_the_dtype_are_not_widened():
    x = torch.tensor([0.1, torch.inf]).half().npu()
    assert (x == 0.1).tolist() == [True, False]
    assert x.nan_to_num()[1].item() == 65504
    assert x.nextafter(x + 1)[0].item() == x[0].item() + 2**-14
    assert torch.rand(100_000, dtype=torch.bfloat16, device="npu").max().item() < 1


def test_mixed_dtypes_are_still_an_error():
    x = torch.ones(2, 2, device="npu")
    with pytest.raises(RuntimeError, match="same dtype"):
        x.half() @ x


def test_batch_norm_updates_its_statistics_once():
    layer = nn.BatchNorm1d(2, momentum=0.5).npu()
    layer(torch.full((4, 2), 8.0).bfloat16().npu()).sum().backward()
    assert layer.running_mean.tolist() == [4, 4]


def test_gradients_of_every_kind():
    x, labels = torch.randn(6, 5).bfloat16(), torch.randint(5, (6,))

    def gradients(x, labels):
        def loss(logits):
            return functional.cross_entropy(logits, labels)

        x = x.requires_grad_()
        (first,) = torch.autograd.grad(loss(x), x, create_graph=True)
        (second,) = torch.autograd.grad(first[0, 0], x)
        return [second, torch.func.grad(loss)(x), torch.func.jvp(loss, (x,), (x,))[1]]

    assert_rounded_once(gradients(x.npu(), labels.npu()), gradients(x.float(), labels), x.dtype)


def test_autocast_still_gives_losses_in_fp32():
    logits, labels = torch.ones(2, 3).half().npu(), torch.zeros(2).long().npu()
    with torch.autocast("npu"):
        assert functional.cross_entropy(logits, labels).dtype == torch.float32


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_wrapped_functions_can_be_scripted():
    x = torch.rand(2, 3)
    assert torch.jit.script(nn.L1Loss())(x, 2 * x) == x.mean()


def test_no_op_runs_twice():
    tensors = [torch.zeros(2, dtype=dtype).npu() for dtype in (torch.float32, torch.uint16)]
    torch._foreach_add_(tensors, 1)
    assert [tensor.tolist() for tensor in tensors] == [[1, 1], [1, 1]]


def test_an_op_that_fails_part_of_the_way_is_not_repeated():
    tensors = [torch.zeros(2, dtype=dtype).npu() for dtype in (torch.float16, torch.uint16)]
    with pytest.raises(RuntimeError, match="can't be cast"):
        torch._foreach_add_(tensors, 0.5)
    assert tensors[0].tolist() == [0.5, 0.5]


def test_a_product_of_bools_does_not_wrap():
    ones = torch.ones(256, dtype=torch.bool).npu()
    assert ones.dot(ones).item() is True


def test_widened_copies_are_freed_when_their_op_returns():
    weight, x = torch.ones(64, 32).half().npu(), torch.ones(8, 32).half().npu()
    copies, convert = [], widening.convert

    def converting(tensor, dtype):
        copy = convert(tensor, dtype)
        copies.append(weakref.ref(copy.untyped_storage()))
        return copy

    gc.disable()
    try:
        with mock.patch.object(widening, "convert", converting):
            for _ in range(20):
                x @ weight.T
                assert copies and not any(copy() is not None for copy in copies)
    finally:
        gc.enable()


@pytest.mark.parametrize("op", [functional.normalize, lambda x: functional.layer_norm(x, (32,))])
def test_autograd_keeps_no_widened_copy(op):
    x = torch.ones(8, 32).half().npu().requires_grad_()
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.dtype), lambda t: t):
        op(x)
    assert saved == [torch.float16]


@pytest.mark.parametrize(
    "op",
    [
        lambda x: functional.cross_entropy(x, torch.arange(4, device=x.device)),
        lambda x: functional.l1_loss(x, torch.ones_like(x)),
        lambda x: torch.diff(x)[:, ::2].sum(),
        lambda x: (2 / x).sum(),
    ],
)
@pytest.mark.parametrize("as_a_kernel_would", [False, True])
def test_an_operand_that_pytorch_does_not_keep_may_change_before_backward(op, as_a_kernel_would):
    start, gradients = torch.randn(4, 8).bfloat16(), []
    for leaf in (start.float().requires_grad_(), start.npu().requires_grad_()):
        operand = leaf * 2
        result = op(operand)
        (operand.data if as_a_kernel_would else operand).zero_()
        result.backward()
        gradients.append(leaf.grad.cpu().bfloat16())
    assert torch.equal(*gradients)


def test_an_out_that_is_given_by_position_is_written():
    x, out = torch.randn(2, 8).half(), torch.zeros(2, 8).half().npu()
    assert functional.normalize(x.npu(), 2, 1, 1e-12, out) is out
    assert torch.equal(out.cpu(), functional.normalize(x.float()).half())


def test_batch_norm_updates_its_statistics_under_forward_gradients():
    x, means = torch.randn(16, 3).bfloat16(), []
    for data in (x.float(), x.npu()):
        mean, variance = data.new_zeros(3), data.new_ones(3)
        with torch.autograd.forward_ad.dual_level():
            dual = torch.autograd.forward_ad.make_dual(data, data.clone())
            functional.batch_norm(dual, mean, variance, training=True)
        means.append(mean.cpu().bfloat16())
    assert torch.equal(*means)
