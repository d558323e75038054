"""The npu device's random number generators are CPU generators with a separate stream."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from piton.compat.torch import dispatcher
from piton.npu.storage import CPU, NPU, require_device
from piton.support.locks import Lock

_TorchGenerator = torch.Generator

# One seed must not give equal tensors on cpu and npu: operands that happen to be equal hide bugs.
_SEED_XOR = 0x9E3779B97F4A7C15


_live: weakref.WeakValueDictionary[int, NpuGenerator] = weakref.WeakValueDictionary()


class NpuGenerator(_TorchGenerator):
    """A CPU generator that reports the npu as its device, and scrambles its seed."""

    def __init__(self) -> None:
        _live[dispatcher.generator_identity(self)] = self
        self.manual_seed(super().initial_seed())

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return NPU

    def manual_seed(self, seed: int) -> NpuGenerator:
        super().manual_seed(seed)  # Checks the range, and maps negative seeds.
        super().manual_seed(super().initial_seed() ^ _SEED_XOR)
        return self

    def initial_seed(self) -> int:
        return super().initial_seed() ^ _SEED_XOR

    def seed(self) -> int:
        return super().seed() ^ _SEED_XOR

    def clone_state(self) -> NpuGenerator:
        clone = NpuGenerator()
        clone.set_state(self.get_state())
        return clone

    def __reduce__(self) -> tuple[Any, ...]:
        return NpuGenerator, (), self.get_state()

    def __setstate__(self, state: Any) -> None:
        self.set_state(state)


class _GeneratorType(type):
    """This metaclass makes `Generator(device)` return an `NpuGenerator` for the npu."""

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
_swap_lock = Lock(blocks_fork=True)


def for_op(requested: torch.Generator | None) -> torch.Generator:
    """Returns the generator from which an npu op draws, or raises if it is of another device."""
    if requested is None:
        return default
    if dispatcher.generator_identity(requested) not in _live:
        raise RuntimeError(
            f"Expected a 'npu' device type for generator but found '{requested.device.type}'"
        )
    return requested


@contextmanager
def as_cpu_default() -> Iterator[None]:
    """Makes the npu's stream the CPU's default, for an op that takes no generator argument."""
    with _swap_lock:
        cpu_state = torch.get_rng_state()
        torch.set_rng_state(default.get_state())
        try:
            yield
        finally:
            default.set_state(torch.get_rng_state())
            torch.set_rng_state(cpu_state)
