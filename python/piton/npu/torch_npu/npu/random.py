"""Seeds the device's default generator, and saves and restores its state."""

from __future__ import annotations

from collections.abc import Iterable

import torch

from piton.npu import generator

from .utils import DeviceLike, check_device

__all__ = [
    "default_generators",
    "get_rng_state",
    "get_rng_state_all",
    "initial_seed",
    "manual_seed",
    "manual_seed_all",
    "seed",
    "seed_all",
    "set_rng_state",
    "set_rng_state_all",
]

default_generators = (generator.default,)


def manual_seed(seed: int) -> None:
    generator.default.manual_seed(int(seed))


def seed() -> None:
    generator.default.seed()


def initial_seed() -> int:
    return generator.default.initial_seed()


def get_rng_state(device: DeviceLike = "npu") -> torch.Tensor:
    check_device(device)
    return generator.default.get_state()


def set_rng_state(new_state: torch.Tensor, device: DeviceLike = "npu") -> None:
    check_device(device)
    generator.default.set_state(new_state)


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state()]


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


manual_seed_all = manual_seed
seed_all = seed
