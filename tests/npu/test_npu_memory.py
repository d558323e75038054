"""Tests the allocation and the accounting of npu memory."""

import copy
import ctypes
import gc
import io
import pickle

import pytest
import torch


def on_npu():
    return torch.arange(6.0).reshape(2, 3).npu()


def saved_and_loaded():
    file = io.BytesIO()
    torch.save(on_npu(), file)
    file.seek(0)
    return torch.load(file)


def loaded_onto_npu():
    file = io.BytesIO()
    torch.save(torch.arange(6.0).reshape(2, 3), file)
    file.seek(0)
    return torch.load(file, map_location="npu")


def gradient():
    x = torch.ones(2, 3, device="npu", requires_grad=True)
    (x * on_npu()).sum().backward()
    return x.grad


def under_default_device():
    with torch.device("npu"):
        return torch.arange(6.0).reshape(2, 3)


ORIGINS = {
    "transfer": on_npu,
    "factory": lambda: torch.arange(6.0, device="npu:0").reshape(2, 3),
    "list": lambda: torch.tensor([[0.0, 1, 2], [3, 4, 5]], device=torch.device("npu")),
    "op": lambda: on_npu() * 1,
    "empty out": lambda: torch.mul(on_npu(), 1, out=torch.empty(0, device="npu")),
    "resize_": lambda: torch.empty(1, device="npu").resize_(2, 3).copy_(on_npu()),
    "set_": lambda: torch.empty(1, device="npu").set_(on_npu()),
    "deepcopy": lambda: copy.deepcopy(on_npu()),
    "pickle": lambda: pickle.loads(pickle.dumps(on_npu())),
    "load": saved_and_loaded,
    "map_location": loaded_onto_npu,
    "gradient": gradient,
    "default device": under_default_device,
}


@pytest.mark.parametrize("origin", ORIGINS)
def test_storage_is_attached_while_it_lives(runtime, origin):
    tensor = ORIGINS[origin]()
    address = tensor.data_ptr()
    assert tensor.device == torch.device("npu:0")
    assert tensor.tolist() == [[0, 1, 2], [3, 4, 5]]
    assert address % 64 == 0
    assert runtime.live[address] == 24
    del tensor
    assert address not in runtime.live


def test_data_ptr_is_the_host_address_of_the_values():
    tensor = torch.zeros(4, dtype=torch.int32, device="npu")
    ctypes.c_int32.from_address(tensor[2:].data_ptr()).value = 7
    assert tensor.tolist() == [0, 0, 7, 0]


def test_view_keeps_its_storage_attached(runtime):
    view = on_npu().t()[1].detach()
    assert runtime.holds(view)
    del view
    assert runtime.live == {}


def test_cpu_and_empty_tensors_are_not_attached(runtime):
    tensors = [on_npu().cpu(), torch.zeros_like(on_npu(), device="cpu"), torch.empty(0).npu()]
    assert [tensor.is_npu for tensor in tensors] == [False, False, True]
    assert runtime.live == {}


def test_transfers_copy():
    source = torch.zeros(3)
    tensor = source.npu()
    back = tensor.cpu()
    tensor.add_(1)
    assert (source.tolist(), back.tolist()) == ([0, 0, 0], [0, 0, 0])


def test_growing_keeps_values_and_releases_old_memory(runtime):
    tensor = on_npu().clone().resize_(100)
    assert tensor[:6].tolist() == [0, 1, 2, 3, 4, 5]
    assert runtime.live == {tensor.data_ptr(): 400}


def test_out_of_the_wrong_size_is_resized(runtime):
    out = torch.empty(2, device="npu")
    with pytest.warns(UserWarning, match="resized"):
        torch.neg(on_npu(), out=out)
    assert out.tolist() == [[0, -1, -2], [-3, -4, -5]]
    assert runtime.holds(out)


def test_moving_a_module_keeps_tied_parameters(runtime):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
    model[1].weight = weight = model[0].weight
    model.npu()
    assert model[0].weight is weight
    assert model[1].weight is weight
    assert all(runtime.holds(parameter) for parameter in model.parameters())
    model.cpu()
    assert runtime.live == {}


def test_statistics_follow_live_bytes():
    gc.collect()
    base = torch.npu.memory_allocated()
    torch.npu.reset_peak_memory_stats()
    tensor = torch.empty(1000, dtype=torch.int16, device="npu")
    assert torch.npu.memory_allocated() == torch.accelerator.memory_allocated() == base + 2000
    assert torch.npu.mem_get_info() == ((64 << 30) - base - 2000, 64 << 30)
    del tensor
    assert (torch.npu.memory_reserved(), torch.npu.max_memory_allocated()) == (base, base + 2000)


def test_more_than_the_chip_holds_is_out_of_memory():
    with pytest.raises(torch.OutOfMemoryError, match="NPU out of memory"):
        torch.empty(65 << 30, dtype=torch.uint8, device="npu")


def test_pinned_memory_can_be_asked_for():
    pinned = torch.ones(2, pin_memory=True).pin_memory()
    assert pinned.to("npu", non_blocking=True).to("cpu", non_blocking=True).tolist() == [1, 1]
