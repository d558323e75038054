"""Adds the modules that Triton-Ascend has and stock Triton lacks."""

from __future__ import annotations

from typing import Any

from piton.compat.triton import namespaces
from piton.compat.triton.namespaces import add_module
from piton.frontends.triton import (
    ascend_utils,
    autotune,
    backend,
    extension,
    libdevice,
    overflow,
    timing,
)
from piton.frontends.triton.extension import buffers, indexing


def _libentry() -> Any:
    """Returns a decorator that does nothing. The real one caches launches, which are quick here."""
    return lambda kernel: kernel


def install() -> None:
    for package in ("cann", "ascend"):
        add_module(f"triton.language.extra.{package}")
        add_module(f"triton.language.extra.{package}.libdevice", libdevice)
        add_module(f"triton.language.extra.{package}.extension", extension)
    add_module("triton.backends.ascend")
    add_module(
        "triton.backends.ascend.driver", NPUDriver=backend.Driver, NPUUtils=backend.DeviceUtils
    )
    add_module("triton.backends.ascend.utils", ascend_utils)
    add_module("triton.extension")
    add_module("triton.extension.buffer")
    add_module("triton.extension.buffer.language", buffers)
    add_module("triton.backends.ascend.testing", do_bench_npu=timing.do_bench_npu)
    add_module("triton.backends.ascend.runtime", autotune=autotune.autotune)
    add_module("triton.backends.ascend.runtime.autotuner", autotune)
    add_module("triton.language.extra.kernels", gather_2d_simd=indexing.gather_2d_simd)
    add_module("triton.runtime.libentry", libentry=_libentry, libtuner=autotune.autotune)
    namespaces.replace_autotune(autotune.autotune)
    add_module("triton.tools.get_ascend_devices", is_compile_on_910_95=False)
    namespaces.add_compilation_error(overflow.MLIRCompilationError)
