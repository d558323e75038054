import importlib

import pytest

import piton.npu


class RecordingRuntime:
    chip_name = "910B3"
    cube_cores = 20
    vector_cores = 40
    hbm_bytes = 64 << 30
    l2_bytes = 192 << 20

    def __init__(self):
        self.live = {}
        self.ops = []

    def attach(self, address, nbytes):
        assert nbytes > 0
        assert address not in self.live
        self.live[address] = nbytes

    def detach(self, address):
        del self.live[address]

    def host_op(self, name, nbytes, flops):
        self.ops.append((name, nbytes, flops))

    def mark(self):
        return len(self.ops)

    def elapsed_ms(self, start, end):
        return 0.5 * (end - start)

    def holds(self, tensor):
        storage = tensor.untyped_storage()
        return self.live.get(storage.data_ptr()) == storage.nbytes()

    def take_names(self):
        names = [name for name, _, _ in self.ops]
        self.ops.clear()
        return names


@pytest.fixture(autouse=True)
def runtime():
    # Installing here, not at import, leaves a wider conftest free to install the real runtime.
    piton.npu.install(RecordingRuntime())
    recorder = RecordingRuntime()
    with piton.npu.use_runtime(recorder):
        yield recorder


@pytest.fixture
def torch_npu(runtime):
    return importlib.import_module("torch_npu")
