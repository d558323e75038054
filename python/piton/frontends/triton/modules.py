"""Adds the modules that Triton-Ascend has and stock Triton lacks."""

from __future__ import annotations

from typing import Any

import triton

from piton.compat.triton import namespaces
from piton.compat.triton.namespaces import add_module
from piton.frontends.triton import (
    ascend_utils,
    autotune,
    backend,
    extension,
    libdevice,
    overflow,
    runtime_utils,
    timing,
)
from piton.frontends.triton.autotune import expand
from piton.frontends.triton.extension import buffers, indexing


class _LibEntry(triton.KernelInterface):
    """Launches a kernel as it is. Libraries derive their own launch caches from this."""

    def __init__(self, fn: Any) -> None:
        self.fn, self.arg_names, self.jit_function = fn, fn.arg_names, autotune.innermost(fn)

    def run(self, *args: Any, **kwargs: Any) -> Any:
        return self.fn.run(*args, **kwargs)


def _get_libdevice(arch: str | None = None) -> str:
    """Returns a path for the launch option `extern_libs`, which Piton does not read."""
    return libdevice.__file__


def _libentry() -> Any:
    """Returns a decorator that does nothing. The real one caches launches, which are quick here."""
    return lambda kernel: kernel


def install() -> None:
    for package in ("cann", "ascend"):
        add_module(f"triton.language.extra.{package}")
        add_module(f"triton.language.extra.{package}.libdevice", libdevice)
        add_module(f"triton.language.extra.{package}.extension", extension)
    add_module("triton.backends.ascend", do_bench_npu=timing.do_bench_npu)
    add_module(
        "triton.backends.ascend.compiler",
        AscendBackend=backend.Backend,
        get_libdevice=_get_libdevice,
    )
    add_module(
        "triton.backends.ascend.driver", NPUDriver=backend.Driver, NPUUtils=backend.DeviceUtils
    )
    add_module("triton.backends.ascend.utils", ascend_utils)
    add_module("triton.extension")
    add_module("triton.extension.buffer")
    add_module("triton.extension.buffer.language", buffers)
    add_module(
        "triton.backends.ascend.testing",
        do_bench_npu=timing.do_bench_npu,
        do_bench_npu_profiler=timing.do_bench_npu,
        do_bench_npu_mspti=timing.do_bench_npu,
    )
    add_module(
        "triton.backends.ascend.runtime",
        autotune=autotune.autotune,
        get_max_configs=expand.get_max_configs,
        max_autotune=autotune.max_autotune,
    )
    add_module("triton.backends.ascend.runtime.utils", runtime_utils)
    add_module("triton.backends.ascend.runtime.autotuner", autotune)
    add_module("triton.language.extra.kernels", gather_2d_simd=indexing.gather_2d_simd)
    add_module(
        "triton.runtime.libentry",
        libentry=_libentry,
        libtuner=autotune.autotune,
        LibEntry=_LibEntry,
        LibTuner=autotune.AutoTilingTuner,
    )
    namespaces.replace_autotune(autotune.autotune)
    namespaces.adjust_configs(expand.with_ascends_defaults)
    add_module("triton.tools.get_ascend_devices", is_compile_on_910_95=False)
    namespaces.add_compilation_error(overflow.MLIRCompilationError)
