"""torch.compile for `npu` tensors. Inductor lowers and fuses; this package writes the kernels.

    aten graph ─ decompositions ─ Inductor ─ fused loops ─ tracing ─ nest ─ vector, matmul ─ Triton

Compiled graphs then call `launch`, which asks `tiling` for blocks that suit the chip.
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
    startup.trace_transformers_by_their_parts()
