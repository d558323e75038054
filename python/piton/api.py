"""The two entry points. They import PyTorch, Triton and the core only when they are called."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from piton.profiles import Profile

DEFAULT_CHIP = "910B3"


def install(
    chip: str | os.PathLike[str] = DEFAULT_CHIP,
    *,
    allow_overflow: bool = False,
    check: bool = False,
) -> None:
    """Adds the `npu` device to PyTorch and sends Triton's kernels to a simulated `chip`.

    `chip` is a name that `piton chips` lists, or a chip file. With `allow_overflow`, a kernel that
    overflows an on-chip memory warns and still gives its values. With `check`, a launch raises
    on stray accesses, races and undefined values. Call it again to change any of these.
    """
    from piton import _core, chips, inductor, npu, runtime, triton
    from piton.npu import uninitialised

    npu.install(runtime.start(chips.load(chip)))
    runtime.current().allows_overflow = allow_overflow
    runtime.current().checks = check
    uninitialised.new_record = _core.WrittenBytes if check else None
    triton.install()
    inductor.install()


@contextlib.contextmanager
def profile(
    chip: str | os.PathLike[str] | None = None, *, kernel: str = "*", l2: str = "carry"
) -> Iterator[Profile]:
    """Simulates the launches inside the `with` block, and installs Piton first if need be.

    `chip` applies for the length of the block. `kernel` is a glob on the kernels' names. `l2` is
    what L2 holds at each launch: `carry` (what the block's launches left), `cold` or `warm`.
    """
    from piton import chips, runtime
    from piton.recording import Recording

    if not runtime.is_started():
        install(chip or DEFAULT_CHIP)
    active = runtime.current()
    with active.on_chip(chips.load(chip) if chip else active.chip):
        recorded = Profile(active.chip.name)
        with active.recording(Recording(recorded, kernel, l2)):
            yield recorded
