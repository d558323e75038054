"""Tests the stand-in for the `torch_npu` package: its modules, devices, streams and events."""

import importlib
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import piton.npu
from piton.errors import UnsupportedError
from piton.target import chip_files


@pytest.mark.parametrize(
    "name", ["", ".npu", ".npu.utils", ".npu.amp", ".profiler", "._inductor", ".utils", ".contrib"]
)
def test_module_is_importable(name):
    assert importlib.util.find_spec(f"torch_npu{name}") is not None
    assert importlib.import_module(f"torch_npu{name}").__name__ == f"torch_npu{name}"


def test_torch_npu_shares_its_device_module_with_torch(torch_npu):
    assert torch_npu.npu is torch.npu
    assert importlib.import_module("torch.npu.amp") is torch_npu.npu.amp


def test_installing_again_changes_nothing(runtime):
    piton.npu.install(object())
    assert runtime.holds(torch.ones(1, device="npu"))


def test_description_follows_the_runtime(runtime):
    assert torch.npu.get_device_name() == "Ascend910B3"
    runtime.chip_name, runtime.cube_cores = "910B1", 24
    properties = torch.npu.get_device_properties(0)
    assert (properties.name, properties.cube_core_num) == ("Ascend910B1", 24)


def test_each_chip_has_the_vendors_number(runtime):
    numbers = {}
    for runtime.chip_name in chip_files.built_in_names():
        numbers[runtime.chip_name] = torch.npu.get_soc_version()
    assert len(set(numbers.values())) == len(chip_files.built_in_names())
    assert [numbers[name] for name in ("910B4-1", "910_9391", "910B3")] == [225, 250, 223]
    runtime.chip_name = "mine"
    with pytest.raises(UnsupportedError, match="no number for a chip named 'mine'"):
        torch.npu.get_soc_version()


def test_there_is_one_device():
    torch.npu.utils.set_device("npu:0")
    torch.accelerator.synchronize()
    with torch.npu.device(0):
        assert (torch.npu.device_count(), torch.npu.current_device()) == (1, 0)
    with pytest.raises(RuntimeError, match="one NPU"):
        torch.npu.set_device(1)


def test_events_are_timed_by_the_runtime():
    start, end = (torch.npu.Event(enable_timing=True) for _ in range(2))
    start.record()
    with pytest.raises(RuntimeError, match="must be recorded"):
        start.elapsed_time(end)
    torch.ones(1, device="npu").neg().exp()
    end.record()
    assert start.elapsed_time(end) == 1.5  # The recording runtime gives each op 0.5 ms.


def test_stream_context():
    side = torch.npu.Stream()
    with torch.npu.stream(side):
        torch.ones(1, device="npu").record_stream(side)
        assert torch.npu.current_stream() is side
    assert torch.npu.current_stream() is torch.npu.default_stream()
    assert side.npu_stream != torch.npu.current_stream().npu_stream


def test_unknown_op_lists_the_known_ones(torch_npu):
    with pytest.raises(AttributeError, match=r"npu_nonsense.*npu_fusion_attention"):
        _ = torch_npu.npu_nonsense


FRESH_PROCESS = """
import importlib.util, sys
import piton.npu
assert "torch" not in sys.modules and importlib.util.find_spec("torch_npu") is None

from conftest import RecordingRuntime
piton.npu.install(RecordingRuntime())
import torch
from torch_npu.contrib import transfer_to_npu

torch.cuda.set_device("cuda:0")
layer = torch.nn.Linear(2, 2).cuda()
x = torch.rand(2, device="cuda", generator=torch.Generator("cuda")) + torch.ones(2).to("cuda:0")
with torch.autocast("cuda"):
    y = layer(x)
y.sum().backward()
print(y.device, y.dtype, y.is_cuda, torch.cuda.is_available(), torch.cuda.get_device_name())
"""


def test_fresh_process_with_cuda_calls_redirected():
    paths = [str(Path(__file__).parent), *sys.path]
    process = subprocess.run(
        [sys.executable, "-c", FRESH_PROCESS],
        cwd=paths[0],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stderr
    assert process.stdout == "npu:0 torch.float16 True True Ascend910B3\n"


def test_the_names_that_serving_stacks_use(torch_npu, monkeypatch):
    empty = torch_npu.empty_with_format((2, 3), dtype=torch.half, acl_format=torch_npu.Format.ND)
    assert (empty.is_npu, torch_npu.get_storage_size(empty[0])) == (True, 6)
    assert torch_npu.get_npu_format(empty) == torch_npu.Format.ND
    with pytest.raises(UnsupportedError, match="format 29"):
        torch_npu.empty_with_format((16, 16), acl_format=torch_npu.Format.FRACTAL_NZ)
    assert (torch.npu.get_device_properties().major, torch.npu.get_device_capability()) == (
        None,
    ) * 2
    monkeypatch.setenv("TORCH_NPU_DEVICE_CAPABILITY", "8.0")
    assert torch.npu.get_device_capability() == (8, 0)


def test_marks_leave_the_marked_code_as_it_is():
    mstx = torch.npu.mstx
    with mstx.annotate("outer"):
        assert mstx.mstx_range("inner")(abs)(-2) == 2
    depths = [mstx.range_push("a"), mstx.range_push("b"), *(mstx.range_pop() for _ in range(3))]
    assert depths == [0, 1, 1, 0, -1]


def test_analyse_refuses_a_folder_with_no_simulated_profile(torch_npu, tmp_path):
    from torch_npu.profiler.profiler import analyse

    with pytest.raises(piton.InvalidInputError, match="no profile"):
        analyse(str(tmp_path))
    (tmp_path / "worker" / "PROF_simulated").mkdir(parents=True)
    analyse(str(tmp_path))


def test_nan_fills_an_integer_tensor_with_zero():
    numbers = torch.ones(3, dtype=torch.int32).npu()
    numbers[1] = float("nan")
    numbers[2:].fill_(float("nan"))
    assert numbers.tolist() == [1, 0, 0]


def test_the_old_tensor_types_make_and_recognise_npu_tensors():
    made = torch.npu.LongTensor([1, 2])
    assert (made.tolist(), made.type()) == ([1, 2], "torch.npu.LongTensor")
    assert torch.npu.HalfTensor(2, 3).shape == (2, 3)
    assert isinstance(made, torch.npu.LongTensor)
    assert not isinstance(made.cpu(), torch.npu.LongTensor | torch.npu.IntTensor)
    assert "MiB allocated" in torch.npu.memory_summary()
