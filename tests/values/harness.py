"""Provides inputs with edge values, poisoned outputs, and exact comparison."""

import math

import numpy as np
import torch
import triton
import triton.language as tl

FLOATS = [torch.float16, torch.bfloat16, torch.float32]
SIGNED = [torch.int8, torch.int16, torch.int32, torch.int64]
UNSIGNED = [torch.uint8, torch.uint16, torch.uint32, torch.uint64]
INTEGERS = SIGNED + UNSIGNED
NUMBERS = INTEGERS + FLOATS
BITS_OF = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def npu(values, dtype=None):
    return torch.as_tensor(values, dtype=dtype).to("npu")


def poisoned(shape, dtype=torch.float32):
    """Returns a tensor of 0x5A bytes. A NaN fill would pass wherever NaN is the right result."""
    shape = (shape,) if isinstance(shape, int) else tuple(shape)
    raw = torch.full((math.prod(shape) * dtype.itemsize,), 0x5A, dtype=torch.uint8)
    return raw.to("npu").view(dtype).view(shape)


def small(shape, dtype):
    """Returns small whole numbers, whose sums are exact."""
    return torch.randint(-3 if dtype.is_signed else 0, 4, shape).to(dtype)


def wrapped(numbers, dtype):
    """Returns a tensor of Python integers of any size, wrapped to the width of `dtype`."""
    return torch.from_numpy(np.array([n % 2**64 for n in numbers], np.uint64)).to(dtype)


def edge_values(dtype):
    if dtype == torch.bool:
        return torch.tensor([False, True])
    if dtype.is_floating_point:
        info = torch.finfo(dtype)
        values = [0, info.tiny * info.eps, info.tiny / 2, info.tiny, 0.1, 0.5, 1, 1 + info.eps]
        values += [1.5, 2.5, 3, 7, 100.7, 127.9, 255, 2049, info.max, math.inf]
        return torch.tensor([*values, *(-float(v) for v in values), math.nan]).to(dtype)
    half = 2 ** (8 * dtype.itemsize - 1)
    values = [0, 1, 2, 3, 7, 100, 257, 2049, 2**24 + 1, 2**40 + 2**16 + 1, half - 1, half]
    return wrapped([*values, *(-v for v in values)], dtype)


def all_pairs(values):
    return values.repeat_interleave(len(values)), values.repeat(len(values))


def every_pattern(dtype):
    return torch.arange(2**16).to(torch.int16).view(dtype)


def assert_same(actual, expected, *inputs, signed_zeros=False):
    """Asserts elementwise equality, with any NaN equal to any other."""
    actual = actual.cpu()
    expected = torch.as_tensor(expected, dtype=actual.dtype).cpu()
    assert actual.shape == expected.shape
    bits = BITS_OF[actual.dtype.itemsize]
    same = actual.view(bits) == expected.view(bits)
    if actual.is_floating_point():
        same |= actual.isnan() & expected.isnan()
        same |= (actual == expected) & (not signed_zeros)
    wrong = (~same).flatten().nonzero().flatten().tolist()
    samples = [[t.flatten()[i].item() for t in (*inputs, actual, expected)] for i in wrong[:5]]
    assert not wrong, f"{len(wrong)} wrong, as (inputs, actual, expected): {samples}"


@triton.jit
def _map(inputs, outputs, n, FUNCTION: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) if BLOCK == 1 else tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    results = FUNCTION(*[tl.load(pointer + i, i < n) for pointer in inputs])
    results = (results,) if len(outputs) == 1 else results
    for k in tl.static_range(len(outputs)):
        tl.store(outputs[k] + i, results[k], i < n)


def elementwise(function, inputs, dtypes, block=251):
    """Maps a jit function over inputs, with a result for each of `dtypes`. Block 1 uses scalars."""
    n = len(inputs[0])
    outputs = tuple(poisoned(n, dtype) for dtype in dtypes)
    _map[(triton.cdiv(n, block),)](tuple(map(npu, inputs)), outputs, n, function, block)
    return [output.cpu() for output in outputs]


@triton.jit
def _dense(pointer, SHAPE: tl.constexpr, SIZE: tl.constexpr):
    return tl.reshape(pointer + tl.arange(0, SIZE), SHAPE)


@triton.jit
def _whole(inputs, outputs, constants, FUNCTION: tl.constexpr, SHAPE: tl.constexpr):
    size: tl.constexpr = tl.zeros(SHAPE, tl.int32).numel
    results = FUNCTION(*[tl.load(_dense(pointer, SHAPE, size)) for pointer in inputs], *constants)
    results = (results,) if len(outputs) == 1 else results
    for k in tl.static_range(len(outputs)):
        if len(results[k].shape) == 0:
            tl.store(outputs[k], results[k])
        else:
            tl.store(_dense(outputs[k], results[k].shape, results[k].numel), results[k])


def assert_tiles(function, inputs, expected, *constants):
    """Asserts that a jit function gives `expected` on whole tiles, followed by `constants`."""
    outputs = tuple(poisoned(each.shape, each.dtype) for each in expected)
    tiles = tuple(npu(each.contiguous()) for each in inputs)
    _whole[(1,)](
        tiles, outputs, tuple(map(tl.constexpr, constants)), function, tuple(inputs[0].shape)
    )
    for index, (actual, wanted) in enumerate(zip(outputs, expected, strict=True)):
        try:
            assert_same(actual, wanted)
        except AssertionError as error:
            error.add_note(f"in result {index}")
            raise


def forget_compiled_kernels():
    """Clears the harness's kernel caches, since the SIMD level is fixed at compile time."""
    _map.device_caches.clear()
    _whole.device_caches.clear()
