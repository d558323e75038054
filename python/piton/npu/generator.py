"""Random number generators of the npu device: CPU generators with a stream of their own."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from piton.compat import torch_private
from piton.npu.storage import CPU, NPU, require_device
from piton.support.locks import Lock

_TorchGenerator = torch.Generator

# One seed must not give equal tensors on cpu and npu: operands that happen to be equal hide bugs.
_STREAM_MASK = 0x9E3779B97F4A7C15


_live: weakref.WeakValueDictionary[int, NpuGenerator] = weakref.WeakValueDictionary()


class NpuGenerator(_TorchGenerator):
    def __init__(self) -> None:
        _live[torch_private.generator_identity(self)] = self
        self.manual_seed(super().initial_seed())

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return NPU

    def manual_seed(self, seed: int) -> NpuGenerator:
        super().manual_seed(seed)  # Checks the range, and maps negative seeds.
        super().manual_seed(super().initial_seed() ^ _STREAM_MASK)
        return self

    def initial_seed(self) -> int:
        return super().initial_seed() ^ _STREAM_MASK

    def seed(self) -> int:
        return super().seed() ^ _STREAM_MASK

    def clone_state(self) -> NpuGenerator:
        clone = NpuGenerator()
        clone.set_state(self.get_state())
        return clone

    def __reduce__(self) -> tuple[Any, ...]:
        return NpuGenerator, (), self.get_state()

    def __setstate__(self, state: Any) -> None:
        self.set_state(state)


class _GeneratorType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        if cls is Generator:
            return isinstance(instance, _TorchGenerator)
        return super().__instancecheck__(instance)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls is not Generator:
            return super().__call__(*args, **kwargs)
        device = torch.device(args[0] if args else kwargs.get("device") or CPU)
        if device.type != "npu":
            return _TorchGenerator(*args, **kwargs)
        require_device(device)
        return NpuGenerator()


class Generator(_TorchGenerator, metaclass=_GeneratorType):
    """Replaces torch.Generator, whose constructor a backend made in Python cannot extend."""


default = NpuGenerator().manual_seed(torch.initial_seed())
_lending = Lock(blocks_fork=True)


def for_op(requested: torch.Generator | None) -> torch.Generator:
    if requested is None:
        return default
    if torch_private.generator_identity(requested) not in _live:
        raise RuntimeError(
            f"Expected a 'npu' device type for generator but found '{requested.device.type}'"
        )
    return requested


@contextmanager
def lent_to_cpu() -> Iterator[None]:
    """Lets a CPU op that takes no generator draw from the device's stream."""
    with _lending:
        cpu_state = torch.get_rng_state()
        torch.set_rng_state(default.get_state())
        try:
            yield
        finally:
            default.set_state(torch.get_rng_state())
            torch.set_rng_state(cpu_state)
