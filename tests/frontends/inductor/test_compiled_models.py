"""Tests whole compiled models, and the attribution of their kernels to modules and lines."""

import inspect
import io
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from against_eager import check
from rich.console import Console
from torch import nn, randn

import piton
from piton.report import model
from piton.report.diff import print_diff
from piton.report.summary import print_summary
from support import at_release_1_1


@pytest.fixture(autouse=True)
def _examples(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples" / "models")


def printed(function, *profiles):
    console = Console(file=io.StringIO(), width=200)
    function(*profiles, console)
    return console.file.getvalue()


def test_a_training_step_matches_pytorch_and_leaves_nothing_to_the_host():
    import training

    with piton.profile(detail="times") as profile:
        training.main(vocabulary=50, length=12, width=32, layers=1)
    assert not profile.not_modelled
    (down,) = (part for part in model.by_module(profile) if part.name == "blocks.*.down")
    assert 0 < down.backward_us < down.duration_us


@at_release_1_1
def test_two_versions_and_two_chips_compare_by_module(tmp_path):
    import compare

    profiles = compare.compare(tmp_path, tokens=512, width=512, heads=8, hidden=256)
    slow, fast, weaker = (piton.Profile.load(tmp_path / name) for name in profiles)
    assert slow.duration_us > fast.duration_us < weaker.duration_us
    assert not (slow.not_modelled or fast.not_modelled)
    table = printed(print_diff, slow, fast).partition("\nmodule ")[2].splitlines()
    name, before, after, _ = table[1].split()
    assert name == "attention" and float(before) > float(after)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(32, 32), nn.LayerNorm(32)

    def forward(self, x):
        x = self.linear(x)
        return self.norm(x)


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(Layer() for _ in range(2))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x.sort().values


@torch.no_grad()
def test_launches_know_their_module_and_line():
    compiled, x = torch.compile(Stack().npu()), randn(8, 32).npu()
    with piton.profile(detail="times") as profile:
        compiled(x)
    first = inspect.getsourcelines(Layer.forward)[1] + 1
    origins = [launch.origin for launch in profile.launches]
    assert [(o["module"], o["module_type"], o["file"], o["line"]) for o in origins] == [
        (f"layers.{number}.{name}", kind, __file__, line)
        for number in range(2)
        for name, kind, line in (("linear", "Linear", first), ("norm", "LayerNorm", first + 1))
    ]
    assert len({launch.kernel for launch in profile.launches}) == 2

    folded = {part.name: part.launches for part in model.by_module(profile)}
    assert folded == {"layers.*.linear": 2, "layers.*.norm": 2}
    assert len(model.by_module(profile, fold_layers=False)) == 4
    lines = model.by_line(profile)
    assert sum(part.duration_us for part in lines) == pytest.approx(profile.duration_us)
    # With a cold L2, each weight and the input are read from HBM once.
    assert sum(part.hbm_bytes for part in lines) >= 2 * 32 * 32 * 4 + x.nbytes

    assert profile.not_modelled == [{"op": "aten::sort", "calls": 1}]
    summary = printed(print_summary, profile)
    assert "(simulated, partial)" in summary and f"test_compiled_models.py:{first} " in summary


@torch.inference_mode()
def test_pytorchs_own_encoder_layer_compiles_whole():
    layer, x = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval(), randn(1, 10, 16)
    expected = layer(x)
    with piton.profile(detail="times") as profile:
        result = torch.compile(layer.npu(), fullgraph=True)(x.npu())
    torch.testing.assert_close(result.cpu(), expected)
    assert not profile.not_modelled


def test_a_cached_graph_keeps_no_stale_lines():
    lines = []
    for function in (
        lambda x: x.cos(),
        lambda x: x.cos(),
    ):
        with piton.profile(detail="times") as profile:
            torch.compile(function)(randn(8).npu())
        lines.append(profile.launches[0].origin["line"])
    assert lines[1] == lines[0] + 1


def test_what_no_kernel_can_compute_is_not_modelled():
    def mixed(x):
        return x.double().exp().float() + 1, torch.special.bessel_j0(x) * 2

    on_host = ("aten::copy_", "aten::exp", "aten::special_bessel_j0")
    assert check(mixed, randn(10), on_host=on_host).launches


@triton.jit
def double_kernel(x, out, BLOCK: tl.constexpr):
    at = (tl.program_id(0) * 2 + tl.program_id(1)) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at) * 2)


def double(x: torch.Tensor, wrap=lambda kernel: kernel) -> torch.Tensor:
    out = torch.empty_like(x)
    wrap(double_kernel)[(3, 2)](x, out, BLOCK=10)
    return out


@torch.library.triton_op("piton_tests::double", mutates_args=())
def double_op(x: torch.Tensor) -> torch.Tensor:
    return double(x, torch.library.wrap_triton)


@pytest.mark.filterwarnings("error:Dynamo")
@pytest.mark.parametrize("launch", [double, double_op], ids=["plain", "triton_op"])
def test_a_users_kernel_runs_between_compiled_ones(launch):
    compiled = torch.compile(lambda x: launch(x + 1).sin(), fullgraph=launch is double_op)
    profile = check(lambda x: ((x + 1) * 2).sin(), randn(60), compiled=compiled)
    assert [each.grid for each in profile.launches if each.kernel == "double_kernel"] == [[3, 2, 1]]
