"""Finds, selects and describes the single npu device."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

import torch

from piton.errors import UnsupportedError
from piton.npu import runtime, storage

from . import queues

__all__ = [
    "current_device",
    "device",
    "device_count",
    "device_of",
    "get_device_capability",
    "get_device_limit",
    "get_device_name",
    "get_device_properties",
    "get_soc_version",
    "init",
    "is_available",
    "is_bf16_supported",
    "is_initialized",
    "set_device",
    "synchronize",
]

DeviceLike = torch.device | str | int | None

# The vendor's numbers for its chips.
_SOC_VERSIONS = {
    "310P1": 200,
    "310P3": 202,
    "910B1": 220,
    "910B2": 221,
    "910B2C": 222,
    "910B3": 223,
    "910B4": 224,
    "910B4-1": 225,
    "910_9391": 250,
    "910_9392": 251,
    "910_9381": 252,
    "910_9382": 253,
    "910_9372": 254,
    "910_9362": 255,
    "910_9363": 256,
}


def check_device(device: DeviceLike) -> None:
    """Raises unless `device` names the NPU. None and negative numbers mean the current device."""
    if device is None or (isinstance(device, int) and device < 0):
        return
    named = torch.device("npu", device) if isinstance(device, int) else torch.device(device)
    if named.type != "npu":
        raise ValueError(f"Expected a npu device, but got: {named}")
    storage.require_device(named)


def init() -> None:
    """The device needs no start-up."""


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def is_bf16_supported() -> bool:
    return not runtime.active.chip_name.startswith("310")


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def set_device(device: DeviceLike) -> None:
    check_device(device)


def synchronize(device: DeviceLike = None) -> None:
    """Every launch has finished by the time it returns, so there is nothing to wait for."""
    check_device(device)
    queues.before_waiting_for(None, "torch.npu.synchronize")


class device:
    """A context in which `device` is the current one."""

    def __init__(self, device: DeviceLike) -> None:
        check_device(device)
        self.idx = 0

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass


class device_of(device):
    def __init__(self, obj: torch.Tensor) -> None:
        super().__init__(None)


@dataclass(frozen=True)
class DeviceProperties:
    name: str
    total_memory: int
    cube_core_num: int
    vector_core_num: int
    L2_cache_size: int
    uuid: str = "00000000-0000-0000-0000-000000000000"
    # A board has these fields of CUDA's too, and leaves them empty.
    major: None = None
    minor: None = None
    warp_size: None = None
    is_integrated: None = None
    is_multi_gpu_board: None = None
    max_threads_per_multi_processor: None = None
    regs_per_multiprocessor: None = None
    gcnArchName: None = None  # noqa: N815

    @property
    def multi_processor_count(self) -> int:
        return self.vector_core_num


def get_device_name(device_name: DeviceLike = None) -> str:
    check_device(device_name)
    return f"Ascend{runtime.active.chip_name}"


def get_device_properties(device_name: DeviceLike = None) -> DeviceProperties:
    chip = runtime.active
    return DeviceProperties(
        name=get_device_name(device_name),
        total_memory=chip.hbm_bytes,
        cube_core_num=chip.cube_cores,
        vector_core_num=chip.vector_cores,
        L2_cache_size=chip.l2_bytes,
    )


def get_device_limit(device: DeviceLike = None) -> dict[str, int]:
    check_device(device)
    chip = runtime.active
    return {"cube_core_num": chip.cube_cores, "vector_core_num": chip.vector_cores}


def get_device_capability(device: DeviceLike = None) -> tuple[int, int] | None:
    """An NPU has no CUDA compute capability, unless this variable gives it one."""
    check_device(device)
    given = re.fullmatch(r"(\d+)\.(\d+)", os.environ.get("TORCH_NPU_DEVICE_CAPABILITY", "").strip())
    return (int(given[1]), int(given[2])) if given else None


def get_soc_version() -> int:
    """Returns the vendor's number for the chip.

    There is no default, as projects pick kernels by it.
    """
    name = runtime.active.chip_name
    if name not in _SOC_VERSIONS:
        raise UnsupportedError(
            f"torch_npu has no number for a chip named {name!r}. Give the chip file one of these "
            f"names: {', '.join(_SOC_VERSIONS)}"
        )
    return _SOC_VERSIONS[name]
