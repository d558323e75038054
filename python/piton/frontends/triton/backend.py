"""Implements Triton's backend and driver interfaces, with the answers that Triton-Ascend gives."""

from __future__ import annotations

from typing import Any

import torch
from triton.backends.compiler import BaseBackend, GPUTarget
from triton.backends.driver import DriverBase

from piton import runtime
from piton.errors import UnsupportedError
from piton.frontends.triton import libdevice, timing
from piton.frontends.triton.options import LaunchOptions


def codegen_hooks(ignored: list[str]) -> dict[str, Any]:
    """Returns the callbacks for Triton's front end, which lists unmodelled hints in `ignored`."""
    return {"min_dot_size": lambda lhs, rhs: (1, 1, 1), "ignored": ignored}


def module_map() -> dict[str, Any]:
    return {"triton.language.extra.libdevice": libdevice}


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

    def get_aicore_num(self) -> int:
        return runtime.current().chip.cube_cores

    def get_aivector_core_num(self) -> int:
        return runtime.current().chip.vector_cores

    def get_device_properties(self, device: Any = None) -> dict[str, int]:
        return {
            "max_shared_mem": 1,
            "num_aicore": self.get_aicore_num(),
            "num_vectorcore": self.get_aivector_core_num(),
        }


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
