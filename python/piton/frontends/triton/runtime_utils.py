"""This module is `triton.backends.ascend.runtime.utils`, which describes the chip to autotuners."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import triton

from piton import runtime
from piton.frontends.triton.backend import Driver

valid_axis_names = ["x", "y", "z", "w", "v", "t"]
byte_per_numel = {
    dtype: dtype.itemsize for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)
}
next_power_of_2 = triton.next_power_of_2

# These attributes are computed on each use, since the target can change.
_OF_THE_CHIP: dict[str, Callable[[], Any]] = {
    "target": lambda: Driver().get_current_target(),
    "device": lambda: 0,
    "prop": Driver.utils.get_device_properties,
    "num_cube_core": Driver.utils.get_aicore_num,
    "num_vector_core": Driver.utils.get_aivector_core_num,
    "ub_size_in_kbytes": lambda: int(runtime.current().chip.number("memories.UB.bytes")) // 1024,
    "rf_size_in_kbytes": lambda: None,
}


def __getattr__(name: str) -> Any:
    if name not in _OF_THE_CHIP:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _OF_THE_CHIP[name]()


def get_byte_per_numel(dtype: torch.dtype | None) -> int:
    return 1 if dtype is None else dtype.itemsize


def is_valid_axis_name(name: str) -> bool:
    return name in valid_axis_names
