"""Makes stock Triton behave as Triton-Ascend, with Piton as its compiler and its device."""

from __future__ import annotations

import functools
import os


def library_folders() -> list[str]:
    """Returns the folders of the functions that kernels call, but that users did not write."""
    import triton

    return [os.path.dirname(file) + os.sep for file in (triton.__file__, __file__)]


@functools.cache
def install() -> None:
    from piton.compat import triton_private

    triton_private.check_version()

    from piton import runtime
    from piton.frontends.triton import backend, kernel, language, limits, modules, semantic, timing

    triton_private.use_backend(backend.Backend, backend.Driver, kernel.compile_kernel)
    triton_private.extend_cache_key(runtime.current().settings_stack.current)
    triton_private.use_semantic(semantic.AscendSemantic)
    triton_private.carry_every_assigned_variable()
    triton_private.accept_carried_grids()
    language.install()
    limits.install()
    modules.install()
    timing.install()
