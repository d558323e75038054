"""Makes stock Triton behave as Triton-Ascend, with Piton as its compiler and its device."""

from __future__ import annotations

import functools


@functools.cache
def install() -> None:
    from piton.triton import private

    private.check_version()

    from piton import runtime
    from piton.triton import backend, kernel, language, limits, modules, semantic, timing

    private.use_backend(backend.Backend, backend.Driver, kernel.compile_kernel)
    private.extend_cache_key(runtime.current().settings_stack.current)
    private.use_semantic(semantic.AscendSemantic)
    private.carry_every_assigned_variable()
    private.accept_carried_grids()
    language.install()
    limits.install()
    modules.install()
    timing.install()
