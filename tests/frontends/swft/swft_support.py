"""Runs SWFT kernels on NumPy arrays, and checks that every access in their programs is ordered."""

from unittest import mock

import numpy as np
from swft.core import Tensor, compile_func, native_jit

from piton import runtime


def gm(array, dtype=None, shape=None, format="ND", multi_core=False):
    """Returns a GM tensor with the array's bytes, and another dtype and shape if they are given."""
    if dtype is None:
        return Tensor(array, format=format, multi_core=multi_core)
    tensor = Tensor("GM", dtype, shape, format, multi_core)
    tensor.as_numpy().reshape(-1).view(np.uint8)[:] = np.frombuffer(array.tobytes(), np.uint8)
    tensor.sync_host_to_device()
    return tensor


def run(function, *args, blocks=1, rewrite=True):
    """Runs a kernel, and returns the contents of its last argument."""
    kernel = native_jit(blocks)(function)
    kernel = compile_func(kernel, function.__globals__) if rewrite else kernel
    tensors = [gm(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    device = runtime.current()
    with mock.patch.object(device, "launch", wraps=device.launch) as launch:
        kernel(*tensors)
    tensors[-1].sync_device_to_host()
    stage, grid, bits = launch.call_args.args
    assert not device.device.find_hazards(stage.binary, grid, bits)
    return tensors[-1].as_numpy()


def floats(*shape, dtype=np.float16, low=-2.0, high=2.0, seed=0):
    return np.random.default_rng(seed).uniform(low, high, shape).astype(dtype)


def integers(*shape, dtype=np.int32, low=-100, high=100, seed=0):
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def zeros(*shape, dtype=np.float16):
    return np.zeros(shape, dtype)


def to_nz(array, columns=16):
    *batch, rows, width = array.shape
    return np.ascontiguousarray(
        array.reshape(*batch, rows, width // columns, columns).swapaxes(-3, -2)
    )


def packed(nibbles):
    flat = nibbles.reshape(-1).astype(np.uint8) & 15
    return flat[::2] | flat[1::2] << 4
