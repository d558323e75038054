"""The two entry points. They import PyTorch, Triton and the core only when they are called."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator

from piton import environment
from piton.errors import InvalidInputError
from piton.profiles import TIMELINE_EVENTS, Profile

DEFAULT_CHIP = "910B3"
_TIME_LIMIT = "PITON_TIME_LIMIT"


def install(
    chip: str | os.PathLike[str] = DEFAULT_CHIP,
    *,
    allow_overflow: bool = False,
    check: bool = False,
    time_limit: float | None = None,
) -> None:
    """Adds the `npu` device to PyTorch and sends Triton's kernels to a simulated `chip`.

    `chip` is a name that `piton chips` lists, or a chip file. With `allow_overflow`, a kernel that
    overflows an on-chip memory warns and still gives its values. With `check`, a launch raises
    on stray accesses, races and undefined values. Call it again to change any of these.

    `time_limit` is the seconds on this machine's clock that one compile or one launch may take. It
    holds for child processes too, and until another is given; `math.inf` lifts it.
    """
    environment.check()
    seconds = _seconds(time_limit)
    from piton import _core, chips, inductor, npu, runtime, swft, triton
    from piton.npu import uninitialised

    npu.install(runtime.start(chips.load(chip)))
    runtime.current().allows_overflow = allow_overflow
    runtime.current().checks = check
    uninitialised.new_record = _core.WrittenBytes if check else None
    runtime.current().limit_time(seconds)
    if time_limit is not None:
        os.environ[_TIME_LIMIT] = repr(seconds)
    triton.install()
    swft.install()
    inductor.install()


def _seconds(time_limit: float | None) -> float:
    given = (os.environ.get(_TIME_LIMIT) or math.inf) if time_limit is None else time_limit
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if (seconds := float(given)) > 0:
            return seconds
    name = _TIME_LIMIT if time_limit is None else "the time limit"
    raise InvalidInputError(f"{name} must be a number of seconds above 0, not {given!r}")


@contextlib.contextmanager
def profile(
    chip: str | os.PathLike[str] | None = None,
    *,
    kernel: str | None = None,
    l2: str | None = None,
    detail: str = "full",
    launch_skip: int = 0,
    launch_count: int | None = None,
    timeline_events: int = TIMELINE_EVENTS,
    progress: bool = False,
    timing_only: bool = False,
) -> Iterator[Profile]:
    """Simulates the launches inside the `with` block, and installs Piton first if need be.

    `chip` applies for the length of the block. `kernel` is a glob on the kernels' names; of their
    launches, the first `launch_skip` are left out and the next `launch_count` are kept. `l2` is
    what L2 holds at each launch: `carry` (what the block's launches left), `cold` or `warm`.
    `detail` is `times`, `stalls` (adds causes, critical paths and findings) or `full` (also
    simulates the findings' advice). `progress` shows a bar on a terminal. With `timing_only`, a
    launch computes its values only if the script or a later launch needs them.
    """
    environment.check()
    from piton import chips, runtime
    from piton.progress import progress_bar
    from piton.recording import Recording

    if not runtime.is_started():
        install(chip or DEFAULT_CHIP)
    active = runtime.current()
    with active.all_threads_on_chip(chips.load(chip) if chip else active.chip):
        recorded = Profile(active.chip.name, is_op_level=kernel is not None)
        kernels = "*" if kernel is None else kernel
        recording = Recording(
            recorded, kernels, l2, detail, launch_skip, launch_count, timeline_events
        )
        with contextlib.ExitStack() as stack:
            stack.enter_context(active.recording(recording))
            if progress:
                stack.enter_context(progress_bar(recording))
            if timing_only:
                skipped = active.skipped.count

                @stack.callback
                def count_skipped() -> None:
                    recorded.outputs_not_computed = max(active.skipped.count - skipped, 0)

                stack.enter_context(active.timing_only())
            yield recorded
