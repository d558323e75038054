"""Makes the modules importable that Triton-Ascend has and stock Triton lacks."""

from __future__ import annotations

import importlib
import importlib.machinery
import sys
import types
from typing import Any

import triton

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


def _provide(name: str, module: types.ModuleType | None = None, **members: Any) -> None:
    if module is None:
        module = types.ModuleType(name)
        vars(module).update(
            members, __path__=[], __spec__=importlib.machinery.ModuleSpec(name, None)
        )
    parent, _, leaf = name.rpartition(".")
    sys.modules[name] = module
    setattr(importlib.import_module(parent), leaf, module)


def _libentry() -> Any:
    """The real one caches launches, which are already quick here."""
    return lambda kernel: kernel


def install() -> None:
    for package in ("cann", "ascend"):
        _provide(f"triton.language.extra.{package}")
        _provide(f"triton.language.extra.{package}.libdevice", libdevice)
        _provide(f"triton.language.extra.{package}.extension", extension)
    _provide("triton.backends.ascend")
    _provide(
        "triton.backends.ascend.driver", NPUDriver=backend.Driver, NPUUtils=backend.DeviceUtils
    )
    _provide("triton.backends.ascend.utils", ascend_utils)
    _provide("triton.extension")
    _provide("triton.extension.buffer")
    _provide("triton.extension.buffer.language", buffers)
    _provide("triton.backends.ascend.testing", do_bench_npu=timing.do_bench_npu)
    _provide("triton.backends.ascend.runtime", autotune=autotune.autotune)
    _provide("triton.backends.ascend.runtime.autotuner", autotune)
    _provide("triton.language.extra.kernels", gather_2d_simd=indexing.gather_2d_simd)
    _provide("triton.runtime.libentry", libentry=_libentry, libtuner=autotune.autotune)
    triton.autotune = autotune.autotune
    _provide("triton.tools.get_ascend_devices", is_compile_on_910_95=False)
    triton.compiler.errors.MLIRCompilationError = overflow.MLIRCompilationError
    triton.testing.do_bench_npu = timing.do_bench_npu
