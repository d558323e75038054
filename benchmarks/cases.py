"""Defines the cases of speed.py. Each is a kernel's launch, and the same job in PyTorch."""

import dataclasses
import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F  # noqa: N812

import kernels

TILES = (1024, 2048, 4096)
MEGABYTES = (16, 100)  # the total size of a case's tensors


@dataclasses.dataclass
class Case:
    launch: Callable[[], object]
    out: torch.Tensor
    eager: Callable[[], torch.Tensor]
    tolerance: float = 1e-5


def _rows(tile: int, megabytes: int, tensors: int) -> torch.Tensor:
    return torch.randn(megabytes * 10**6 // (4 * tile * tensors), tile)


def _by_rows(kernel, inputs, like, device, eager) -> Case:
    out = torch.full_like(like, torch.nan, device=device)
    args = [*(tensor.to(device) for tensor in inputs), out]
    rows, tile = like.shape
    n = like.numel() if kernel is kernels.add else tile
    return Case(lambda: kernel[(rows,)](*args, n, BLOCK=tile), out, eager)


def add(tile: int, megabytes: int, device: str) -> Case:
    x, y, out = (_rows(tile, megabytes, 3) for _ in range(3))
    return _by_rows(kernels.add, [x, y], x, device, lambda: torch.add(x, y, out=out))


def softmax(tile: int, megabytes: int, device: str) -> Case:
    x, out = (_rows(tile, megabytes, 2) for _ in range(2))
    return _by_rows(kernels.softmax, [x], x, device, lambda: torch.softmax(x, 1, out=out))


def rms_norm(tile: int, megabytes: int, device: str) -> Case:
    x, w = _rows(tile, megabytes, 2), torch.randn(tile)
    return _by_rows(kernels.rms_norm, [x, w], x, device, lambda: F.rms_norm(x, [tile], w, 1e-5))


def layer_norm(tile: int, megabytes: int, device: str) -> Case:
    x, w, b = _rows(tile, megabytes, 2), torch.randn(tile), torch.randn(tile)
    return _by_rows(kernels.layer_norm, [x, w, b], x, device, lambda: F.layer_norm(x, [tile], w, b))


def gather(tile: int, megabytes: int, device: str) -> Case:
    x, out = (_rows(tile, megabytes, 2) for _ in range(2))
    rows = torch.randperm(len(x))
    return _by_rows(
        kernels.gather, [x, rows], x, device, lambda: torch.index_select(x, 0, rows, out=out)
    )


def matmul(device: str, n: int = 1024) -> Case:
    a, b = (torch.randn(n, n).half() for _ in range(2))
    c = torch.full_like(a, torch.nan, device=device)
    args = a.to(device), b.to(device), c, n, 128, 128, 64
    eager = functools.partial(torch.matmul, a.float(), b.float(), out=torch.empty(n, n))
    return Case(lambda: kernels.matmul[(n // 128, n // 128)](*args), c, eager, 2e-3)


def attention(device: str, heads: int = 8, n: int = 1024, size: int = 64) -> Case:
    inputs = [torch.randn(1, heads, n, size).half() for _ in range(3)]
    out = torch.full_like(inputs[0], torch.nan, device=device)
    args = *(tensor.to(device) for tensor in inputs), out, n, size**-0.5, size, 64, 64
    eager = functools.partial(F.scaled_dot_product_attention, *(x.float() for x in inputs))
    return Case(lambda: kernels.attention[(heads, n // 64)](*args), out, eager, 2e-3)


def interleave(device: str, n: int = 2**20) -> Case:
    x, y, both = torch.randn(n), torch.randn(n), torch.empty(n, 2)
    args = x.to(device), y.to(device), torch.empty_like(both, device=device)
    eager = functools.partial(torch.stack, [x, y], 1, out=both)
    return Case(lambda: kernels.interleave[(n // 2048,)](*args, 2048), args[-1], eager)


def scatter(device: str, n: int = 2**20) -> Case:
    x, indices = torch.randn(n), torch.randperm(n)
    args = x.to(device), indices.to(device), torch.empty_like(x, device=device)
    eager = functools.partial(torch.empty(n).index_copy_, 0, indices, x)
    return Case(lambda: kernels.scatter[(n // 2048,)](*args, 2048), args[-1], eager)


def one_element(device: str, n: int = 2**15) -> Case:
    x = torch.randn(n)
    args = x.to(device), torch.empty_like(x, device=device)
    eager = functools.partial(torch.neg, x, out=torch.empty(n))
    return Case(lambda: kernels.negate_one[(n,)](*args), args[-1], eager)


GROUPS: dict[str, dict[str, Callable[[str], Case]]] = {
    "vector": {
        f"{make.__name__} {tile} {megabytes}MB": functools.partial(make, tile, megabytes)
        for make in (add, softmax, rms_norm, layer_norm, gather)
        for tile in TILES
        for megabytes in MEGABYTES
    },
    "cube": {"matmul 1024^3": matmul, "attention 8x1024x64": attention},
    "single elements": {make.__name__: make for make in (interleave, scatter, one_element)},
}
