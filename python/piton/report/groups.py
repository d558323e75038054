"""Launches that are alike, as the terminal and the page list them."""

from __future__ import annotations

import dataclasses

from piton.profiling.model import Launch, Profile


@dataclasses.dataclass(frozen=True)
class Group:
    """Launches of one kernel with the same shapes, strides, constants, options and grid."""

    indices: list[int]  # in the profile
    total_us: float
    shown: int  # the one that stands for them all
    typical: Launch

    @property
    def mean_us(self) -> float:
        return self.total_us / len(self.indices)


def groups_of(profile: Profile) -> list[Group]:
    """The costliest first, without an autotuner's trials."""
    members: dict[str, list[int]] = {}
    for index, launch in enumerate(profile.launches):
        if launch.autotune_trial:
            continue
        tensors = [(arg["dtype"], arg["shape"], arg.get("strides")) for arg in launch.args]
        key = (launch.kernel, launch.file, launch.grid, tensors, launch.constants, launch.options)
        members.setdefault(repr(key), []).append(index)
    groups = (_group(profile, indices) for indices in members.values())
    return sorted(groups, key=lambda group: group.total_us, reverse=True)


def _group(profile: Profile, indices: list[int]) -> Group:
    launches = profile.launches
    median = sorted(launches[index].cycles for index in indices)[(len(indices) - 1) // 2]
    detailed = [index for index in indices if index in profile.details]
    shown = min(detailed or indices, key=lambda index: abs(launches[index].cycles - median))
    total_us = sum(launches[index].duration_us for index in indices)
    return Group(indices, total_us, shown, launches[shown])


def grid_of(launch: Launch) -> str:
    return "x".join(map(str, launch.grid)).removesuffix("x1").removesuffix("x1")


def settings_of(launch: Launch) -> str:
    options = {k: v for k, v in launch.options.items() if (k, v) != ("multibuffer", True)}
    return " ".join(f"{name}={value}" for name, value in (launch.constants | options).items())


def tensors_of(launch: Launch) -> str:
    tensors = (f"{arg['dtype']}{arg['shape']}" for arg in launch.args if "value" not in arg)
    return ", ".join(dict.fromkeys(tensors))
