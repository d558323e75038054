"""States the limits of the CUDA kernels. Calls beyond them go to the next back end."""

from __future__ import annotations

import functools

import torch
from torch import Tensor

from piton.hisa.cuda import library
from piton.hisa.request import Blocks, Keys, Request

# Keys are read in pieces of this many bytes.
ALIGNMENT = 16
_HOPPER = (9, 0)
_MAX_DEPTH = 128
_MAX_HEADS = 64
# A query's list of kept blocks, and a bit for each block, must fit in shared memory.
_MAX_KEPT_BLOCKS = 2**14
_MAX_BLOCKS = 2**18
# These keep offsets within 32 bits.
_MAX_CANDIDATES = 2**25
_MAX_LENGTH = 2**30
_MAX_PAGE_STRIDE_BYTES = 2**32 - 1
_DENSE_BLOCK_SIZE = 128


@functools.cache
def missing() -> str | None:
    if not torch.cuda.is_available():
        return "PyTorch sees no GPU"
    kernels = library.load()
    if kernels is None:
        return "Piton was built without nvcc 12.4 or later"
    return kernels.fault()


@functools.cache
def _capability(device: torch.device) -> tuple[int, int]:
    return torch.cuda.get_device_capability(device)


def is_aligned(data: Tensor) -> bool:
    """Whether every row is aligned, in a tensor that is contiguous except for its first stride."""
    steps = data.shape[-1] | (data.stride(0) if len(data) > 1 else 0)
    return (data.data_ptr() | steps * data.itemsize) % ALIGNMENT == 0


def block_size_and_top_m(request: Request) -> tuple[int, int]:
    """Returns the block size and `top_m` to launch with. Dense calls get the fastest size."""
    if not request.keeps_all_blocks:
        return request.blocks.size, request.top_m
    return _DENSE_BLOCK_SIZE, -(-request.keys.max_length // _DENSE_BLOCK_SIZE)


def refusal(keys: Keys, blocks: Blocks, request: Request | None) -> str | None:
    data = keys.data
    if (capability := _capability(data.device)) != _HOPPER:
        return "it needs compute capability 9.0, not {}.{}".format(*capability)
    if data.dtype == torch.float32 or (request and request.queries.dtype == torch.float32):
        return "it takes fp8, fp16 and bf16, not fp32"
    amounts = [("D", keys.depth, _MAX_DEPTH), ("the length", keys.max_length, _MAX_LENGTH)]
    if keys.page_table is not None:
        # Unpaged keys are padded to the alignment, but a cache is too large to copy at each step.
        if not is_aligned(data):
            return f"each key in a cache must start at a multiple of {ALIGNMENT} bytes"
        for pages in (data, keys.scales):
            if pages is not None and len(pages) > 1:
                stride = pages.stride(0) * pages.itemsize
                amounts.append(("the bytes between pages", stride, _MAX_PAGE_STRIDE_BYTES))
    if request is not None:
        size, top_m = block_size_and_top_m(request)
        amounts += [
            ("H", request.queries.shape[1], _MAX_HEADS),
            ("the number of blocks", -(-keys.max_length // size), _MAX_BLOCKS),
            ("the number of kept blocks", top_m, _MAX_KEPT_BLOCKS),
            ("top_m * block_size", top_m * size, _MAX_CANDIDATES),
        ]
    for name, amount, limit in amounts:
        if amount > limit:
            return f"{name} is {amount}, but it takes at most {limit}"
    return None
