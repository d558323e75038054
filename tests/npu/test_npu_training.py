"""Tests training, autograd and autocast on the npu device."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

MODELS = {
    "transformer": lambda: nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True),
    "convolution": lambda: nn.Sequential(
        nn.Conv1d(4, 6, 3), nn.BatchNorm1d(6), nn.ReLU(), nn.MaxPool1d(2)
    ),
    "lstm": lambda: nn.LSTM(8, 5),
    "gru": lambda: nn.GRU(8, 5),
}


def train(model, batch):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(2):
        optimizer.zero_grad()
        output = model(batch)
        (output[0] if isinstance(output, tuple) else output).sin().mean().backward()
        optimizer.step()
    return model.state_dict()


@pytest.mark.parametrize("name", MODELS)
def test_training_matches_the_cpu(name):
    torch.manual_seed(0)
    model, batch = MODELS[name](), torch.randn(3, 4, 8)
    trained = train(copy.deepcopy(model).npu(), batch.npu())
    torch.testing.assert_close(trained, train(model, batch), check_device=False)


def test_encoder_infers_with_a_padding_mask():
    model = nn.TransformerEncoder(MODELS["transformer"](), 1).eval()
    batch, padding = torch.randn(1, 3, 8), torch.tensor([[False, False, True]])
    expected = model(batch[:, :2])
    with torch.inference_mode():
        output = model.npu()(batch.npu(), src_key_padding_mask=padding.npu())
    torch.testing.assert_close(output[:, :2].cpu(), expected)


def test_custom_function_sees_attached_tensors_in_backward(runtime):
    class Triple(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 3

        @staticmethod
        def backward(ctx, gradient):
            assert runtime.holds(gradient)
            return gradient * 3

    x = torch.ones(2, device="npu", requires_grad=True)
    Triple.apply(x).sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_error_in_a_backward_hook_reaches_the_caller():
    y = torch.ones(2, device="npu", requires_grad=True) * 2
    y.register_hook(lambda gradient: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        y.sum().backward()


@pytest.mark.parametrize("overwrite", [torch.Tensor.zero_, lambda y: torch._foreach_zero_([y])])
def test_overwriting_a_saved_tensor_is_detected(overwrite):
    y = torch.ones(2, device="npu", requires_grad=True).exp()
    with torch.no_grad():
        overwrite(y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_checkpoint_replays_the_same_dropout():
    x = torch.ones(64, device="npu", requires_grad=True)
    y = checkpoint(functional.dropout, x, use_reentrant=False)
    y.sum().backward()
    assert torch.equal(x.grad, y)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast(dtype):
    layer = nn.Linear(4, 4).npu()
    with torch.autocast("npu", dtype):
        hidden = layer(torch.ones(2, 4, device="npu"))
        dtypes = [hidden.dtype, hidden.relu().dtype, hidden.softmax(-1).dtype]
    hidden.sum().backward()
    assert dtypes == [dtype, dtype, torch.float32]
    torch.testing.assert_close(layer.weight.grad.cpu(), torch.full((4, 4), 2.0))


def test_compile_traces_the_script_and_not_the_device():
    graphs = []

    def backend(graph, inputs):
        graphs.append({tensor.device.type for tensor in inputs if torch.is_tensor(tensor)})
        return graph

    @torch.compile(backend=backend)
    def count_positive(x):
        return len(x.relu().nonzero().tolist())

    assert count_positive(torch.tensor([1.0, -1.0, 2.0]).npu()) == 2
    assert graphs
    assert all(devices == {"npu"} for devices in graphs)
