"""Lists the HISA back ends under test, and makes inputs for them."""

import dataclasses

import pytest
import torch

import piton
from piton import hisa

FP8 = torch.float8_e4m3fn
SWITCHES = ("HISA_USE_FUSED_BLOCKS", "HISA_USE_FUSED_TOPK", "HISA_FUSED_TOPK_MAX_ELEMS")
TRITON_PATHS = {
    "fused": dict(zip(SWITCHES, ("1", "1", "8192"), strict=True)),
    "tiled": dict(zip(SWITCHES, ("1", "1", "0"), strict=True)),
    "unfused": dict(zip(SWITCHES, ("0", "0", "0"), strict=True)),
}


@dataclasses.dataclass(frozen=True)
class Target:
    device: str
    backend: str
    path: str = ""

    def __str__(self):
        return "-".join(filter(None, (self.device, self.backend, self.path)))

    @property
    def switches(self):
        return TRITON_PATHS.get(self.path, {})

    @property
    def narrowest(self):
        """The narrowest type of keys that the device has."""
        return torch.bfloat16 if self.device == "npu" else FP8

    def rounding(self, dtype):
        """Returns the rounding tolerance. Hopper sums products of fp8 with about 13 bits."""
        return 2.0**-13 if (self.backend, dtype) == ("cuda", FP8) else hisa.verify.FP32_ROUNDING

    def put(self, value):
        return value.to(self.device) if isinstance(value, torch.Tensor) else value

    def served(self, call):
        """Makes a call, and skips the test if CUDA refuses it. No other back end may refuse."""
        try:
            return call()
        except piton.UnsupportedError as error:
            if self.backend != "cuda":
                raise
            pytest.skip(str(error))

    def run(self, function, *args, **options):
        options = {name: self.put(value) for name, value in options.items()}
        result = self.served(
            lambda: function(*map(self.put, args), backend=self.backend, **options)
        )
        assert (result.device.type, result.dtype) == (self.device, torch.int32)
        assert hisa.last_backend() == self.backend
        return result.cpu()


def targets():
    devices = ["cpu"] + [
        name
        for name in ("npu", "cuda")
        if hasattr(torch, name) and getattr(torch, name).is_available()
    ]
    return [
        Target(device, backend, path)
        for device in devices
        for backend in hisa.available_backends(device)
        if backend != "reference" or device == "cpu"
        for path in (TRITON_PATHS if backend == "triton" else [""])
    ]


def sizes(block_size, top_m, top_k):
    return {"block_size": block_size, "top_m": top_m, "top_k": top_k}


def as_sets(rows):
    """Returns each row's indices in ascending order, and checks that its -1s come last."""
    rows = rows.tolist()
    assert all(set(row[len(row) - row.count(-1) :]) <= {-1} for row in rows)
    return [sorted(row, key=lambda index: (index < 0, index)) for row in rows]


def random_inputs(count, heads, depth, length, dtype, seed=0):
    generator = torch.Generator().manual_seed(seed)
    queries, keys, weights = (
        torch.randn(shape, generator=generator)
        for shape in ((count, heads, depth), (length, depth), (count, heads))
    )
    return queries.to(dtype), keys.to(dtype), weights


def whole_inputs(count, heads, depth, length, dtype, seed=0):
    """Returns small integers. With power-of-two blocks all scores are exact, and many tie."""
    inputs = random_inputs(count, heads, depth, length, torch.float32, seed)
    queries, keys, weights = (each.round() for each in inputs)
    return queries.to(dtype), keys.to(dtype), weights


def paged(target, keys, scales=None):
    """Returns a cache of `keys` [pages, page_size, D] on the target, in vLLM's layout."""
    if scales is None:
        return hisa.PagedKeyCache(target.put(keys))
    buffer = torch.cat([keys.flatten(1).view(torch.uint8), scales.view(torch.uint8)], 1)
    return hisa.PagedKeyCache.from_bytes(
        target.put(buffer), page_size=keys.shape[1], head_dim=keys.shape[2], dtype=keys.dtype
    )


def int32(values):
    return torch.tensor(values, dtype=torch.int32)
