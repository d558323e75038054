"""Implements Triton's backend and driver interfaces, with the answers that Triton-Ascend gives."""

from __future__ import annotations

import os
import re
from typing import Any

import torch
from triton.backends.compiler import BaseBackend, GPUTarget
from triton.backends.driver import DriverBase

from piton import runtime
from piton.errors import InvalidInputError, UnsupportedError
from piton.frontends.triton import refusals, timing
from piton.frontends.triton.options import LaunchOptions

_L2_BYTES = 192 << 20


def codegen_hooks(ignored: list[str]) -> dict[str, Any]:
    """Returns the callbacks for Triton's front end, which lists unmodelled hints in `ignored`."""
    return {"min_dot_size": lambda lhs, rhs: (1, 1, 1), "ignored": ignored}


def module_map() -> dict[str, Any]:
    return {"triton.language.extra.libdevice": refusals.STOCK_LIBDEVICE}


class Backend(BaseBackend):
    binary_ext = "npubin"

    @staticmethod
    def supports_target(target: GPUTarget) -> bool:
        return bool(target.backend == "npu")

    def hash(self) -> str:
        return f"piton-{self.target.arch}"

    def parse_options(self, options: dict[str, Any]) -> LaunchOptions:
        return LaunchOptions(options, runtime.current().target.toolchain)

    def add_stages(self, *args: Any) -> None:
        raise UnsupportedError(
            "Piton has no Triton stages; `piton compile --after PASS` shows its own"
        )

    def load_dialects(self, context: Any) -> None:
        """Piton reads Triton's own dialects, and adds none."""

    def get_codegen_implementation(self, options: LaunchOptions) -> dict[str, Any]:
        """Serves PyTorch, which runs the front end to learn which tensors a kernel writes."""
        return codegen_hooks([])

    def get_module_map(self) -> dict[str, Any]:
        return module_map()


class DeviceUtils:
    def get_arch(self) -> str:
        return f"Ascend{runtime.current().target.name}"

    def get_device_core(self) -> tuple[int, int]:
        """Returns the chip's numbers of Cube and Vector cores."""
        chip = runtime.current().chip
        return chip.cube_cores, chip.vector_cores

    def _get_npu_device_limit_form_env(self) -> tuple[int, int]:
        """Returns the numbers of cores that kernels are told of. The name is Triton-Ascend's."""
        cubes, vectors = self.get_device_core()
        if (limit := os.environ.get("NPU_DEVICE_LIMIT")) is None:
            return cubes, vectors
        found = re.fullmatch(r"(\d+) *, *(\d+)", limit.strip())
        asked = (int(found[1]), int(found[2])) if found else (0, 0)
        if not 0 < asked[0] <= cubes or asked[0] * vectors != asked[1] * cubes:
            raise InvalidInputError(
                f"NPU_DEVICE_LIMIT={limit} is malformed, non-positive or too large: give the "
                f"numbers of Cube and Vector cores, in the ratio of {cubes},{vectors} and no more"
            )
        return asked

    def get_device_limit(self) -> tuple[bool, int, int]:
        """Returns whether `NPU_DEVICE_LIMIT` hides any cores, and how many it leaves."""
        cubes, vectors = self._get_npu_device_limit_form_env()
        return (cubes, vectors) != self.get_device_core(), cubes, vectors

    def get_aicore_num(self) -> int:
        return self._get_npu_device_limit_form_env()[0]

    def get_aivector_core_num(self) -> int:
        return self._get_npu_device_limit_form_env()[1]

    def get_device_properties(self, device: Any = None) -> dict[str, int]:
        cubes, vectors = self._get_npu_device_limit_form_env()
        return {"max_shared_mem": 1, "num_aicore": cubes, "num_vectorcore": vectors}


class Driver(DriverBase):
    utils = DeviceUtils()

    @classmethod
    def is_active(cls) -> bool:
        return True

    def map_python_to_cpp_type(self, ty: str) -> str:
        raise UnsupportedError("Piton generates no C++ launcher")

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("npu", self.utils.get_arch(), 0)

    def get_active_torch_device(self) -> torch.device:
        return torch.device("npu", 0)

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: Any) -> None:
        self.get_device_interface().set_device(device)

    def get_current_stream(self, device: Any = None) -> int:
        return 0

    def get_device_interface(self) -> Any:
        return torch.get_device_module("npu")

    def get_benchmarker(self) -> Any:
        return timing.do_bench

    def get_empty_cache_for_benchmark(self) -> torch.Tensor:
        """Returns a buffer that is as large as the L2 of a 910B."""
        return torch.empty(_L2_BYTES // 4, dtype=torch.int32, device="npu")

    def clear_cache(self, cache: torch.Tensor) -> None:
        """Fills the simulated L2 with dirty lines, as writing to `cache` does on a chip."""
        runtime.current().device.flush_l2(by_writing=True)
