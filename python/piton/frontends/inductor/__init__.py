"""Implements torch.compile for `npu` tensors. Inductor lowers and fuses; Piton writes the kernels.

    ATen graph -> decompositions -> Inductor -> tracing -> loop_nest -> vector, matmul -> Triton

Compiled graphs then call `launch`, which asks `tiling` for block sizes that suit the chip.
"""

from __future__ import annotations

import functools


def _register() -> None:
    from piton.frontends.inductor import backend

    backend.register()


@functools.cache
def install() -> None:
    from piton.compat.inductor import startup

    startup.before_first_compile(_register)
    startup.break_graphs_at_launches()
    startup.trace_generators_as_objects()
    startup.disable_transformer_fast_path()
