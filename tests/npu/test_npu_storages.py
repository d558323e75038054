"""Tests that npu storages resize and cross processes as CPU storages do."""

import io
import os
import subprocess
import sys
import threading

import pytest
import torch
import torch.multiprocessing as multiprocessing
from torch.utils.data import DataLoader

FORK = multiprocessing.get_context("fork")
PATIENCE_S = 60

GROWTHS = {
    "resize_": lambda t: t.resize_(8),
    "resize_as_": lambda t: t.resize_as_(t.new_zeros(8)),
    "storage": lambda t: t.set_(t.untyped_storage().resize_(32)),
    "set_": lambda t: t.set_(t.untyped_storage(), 0, (8,)),
    "out": lambda t: torch.neg(t.new_zeros(8), out=t),
    "out of no elements": lambda t: torch.neg(t.new_zeros(8), out=t.resize_(0)),
    "out in 16 bits": lambda t: torch.exp(t.new_zeros(16).half(), out=t.view(torch.float16)),
    "second out": lambda t: torch.frexp(t.new_ones(8), out=(t.new_ones(8), t.view(torch.int32))),
}


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
@pytest.mark.parametrize("grow", GROWTHS)
def test_views_follow_a_storage_that_grows(runtime, grow):
    def after_growing(device):
        tensor = torch.zeros(4, device=device)
        view = tensor[:2]
        GROWTHS[grow](tensor)
        tensor.fill_(7)
        return view

    expected, view = after_growing("cpu"), after_growing("npu")
    assert view.tolist() == expected.tolist() == [7, 7]
    assert runtime.live == {view.data_ptr(): expected.untyped_storage().nbytes()}


def test_a_storage_can_be_freed_and_filled_again(runtime):
    tensor = torch.ones(4, device="npu")
    before = torch.npu.memory_allocated()
    tensor.untyped_storage().resize_(0)
    assert (runtime.live, torch.npu.memory_allocated()) == ({}, before - 16)
    with pytest.raises(RuntimeError, match="not resizable"):
        tensor.sum()
    tensor.untyped_storage().resize_(16)
    assert tensor.fill_(2).tolist() == [2] * 4


def test_a_slice_follows_its_storage():
    tensor = torch.arange(4.0).npu()
    part = torch.empty(0, device="npu").set_(tensor.untyped_storage()[4:16][4:12])
    tensor.resize_(1000).add_(1)
    assert part.tolist() == [3, 4]
    tensor.share_memory_().add_(1)
    assert (part.tolist(), part.is_shared()) == ([4, 5], True)


def test_the_methods_of_a_storage():
    storage = torch.arange(4, dtype=torch.uint8).npu().untyped_storage()
    assert (storage.resizable(), storage.is_shared(), storage.new().nbytes()) == (True, False, 0)
    assert storage.resize_(2).tolist() == [0, 1]
    storage.fill_(9)[1] = 3
    assert storage.cpu().tolist() == [9, 3]
    with pytest.raises(RuntimeError, match="not resizable"):
        storage.share_memory_().resize_(8)


def test_a_shared_tensor_can_be_saved():
    file = io.BytesIO()
    torch.save(torch.ones(2, device="npu").share_memory_(), file)
    assert torch.load(io.BytesIO(file.getvalue())).tolist() == [1, 1]


def run(process):
    process.start()
    process.join(PATIENCE_S)
    assert process.exitcode == 0


@pytest.fixture(params=["file_descriptor", "file_system"])
def _strategy(request):
    before = multiprocessing.get_sharing_strategy()
    multiprocessing.set_sharing_strategy(request.param)
    yield
    multiprocessing.set_sharing_strategy(before)


@pytest.mark.usefixtures("_strategy")
def test_a_forked_child_writes_only_what_is_shared(runtime):
    shared, private = torch.zeros(2, device="npu"), torch.zeros(2, device="npu")
    view = shared[1:]
    assert shared.share_memory_().is_shared() and runtime.holds(shared)
    run(FORK.Process(target=lambda: (shared.fill_(5), private.fill_(5))))
    assert (view.tolist(), private.tolist()) == ([5], [0, 0])


@pytest.mark.usefixtures("_strategy")
def test_a_queue_shares_what_it_carries(runtime):
    there, back = FORK.Queue(), FORK.Queue()
    done = FORK.Event()

    def child():
        first, second, empty = there.get(timeout=PATIENCE_S)
        first.add_(1)
        back.put((second * 2, first, empty))
        done.wait(PATIENCE_S)

    process = FORK.Process(target=child)
    process.start()
    tensor = torch.arange(4.0).npu()
    there.put((tensor, tensor[2:], tensor.new_empty(0)))
    doubled, returned, empty = back.get(timeout=PATIENCE_S)
    done.set()
    process.join(PATIENCE_S)
    assert (tensor.tolist(), doubled.tolist()) == ([1, 2, 3, 4], [6, 8])
    assert returned.untyped_storage() is tensor.untyped_storage()
    assert doubled.is_npu and empty.is_npu and runtime.holds(doubled)


def test_no_write_is_lost_while_another_thread_shares_the_tensor():
    """A queue moves the memory on its own thread, while the sender carries on."""
    for _ in range(20):
        tensor = torch.zeros(100_000, device="npu")
        sender = threading.Thread(target=tensor.share_memory_)
        sender.start()
        for _ in range(20):
            tensor.add_(1)
        sender.join()
        assert tensor.unique().tolist() == [20]


class OnDevice(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return torch.full((2,), index, device="npu")


def test_a_data_loaders_worker_returns_npu_tensors():
    loader = DataLoader(OnDevice(), 2, num_workers=1, timeout=PATIENCE_S)
    batches = [(batch.device.type, batch.tolist()) for batch in loader]
    assert batches == [("npu", [[0, 0], [1, 1]]), ("npu", [[2, 2], [3, 3]])]


SPAWNING = """
import torch

def child(tensor):
    tensor.add_(1)

if __name__ == "__main__":
    import piton
    piton.install()
    tensor = torch.zeros(2, device="npu")
    torch.multiprocessing.get_context("spawn").Process(target=child, args=(tensor,)).start()
    torch.multiprocessing.active_children()[0].join()
    print(tensor.tolist())
"""


def test_a_spawned_child_gets_the_device_with_its_tensor(tmp_path):
    (tmp_path / "script.py").write_text(SPAWNING)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    process = subprocess.run(
        [sys.executable, tmp_path / "script.py"],
        env=environment,
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE_S,
        check=False,
    )
    assert process.stdout == "[1.0, 1.0]\n", process.stderr
