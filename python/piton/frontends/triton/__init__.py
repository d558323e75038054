"""Makes stock Triton behave as Triton-Ascend, with Piton as its compiler and its device."""

from __future__ import annotations

import functools


@functools.cache
def install() -> None:
    from piton.compat.triton import front_end, jit, jit_calls, versions

    jit.check_version()

    from piton import runtime
    from piton.frontends.triton import (
        backend,
        kernel,
        language,
        limits,
        modules,
        refusals,
        semantic,
        timing,
    )

    jit.use_backend(backend.Backend, backend.Driver, kernel.compile_kernel)
    jit.extend_cache_key(runtime.current().settings_stack.current)
    versions.behave_as_triton_36()
    front_end.use_semantic(semantic.AscendSemantic)
    front_end.carry_every_assigned_variable()
    front_end.expand_inline_functions()
    jit.accept_grid_keyword()
    jit_calls.note_sources_of_errors()
    language.install()
    limits.install()
    modules.install()
    refusals.install()
    timing.install()
