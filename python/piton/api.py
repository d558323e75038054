"""`piton.install` and `piton.profile`. They import PyTorch and Triton only when called."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from piton.compat import environment
from piton.errors import InvalidInputError
from piton.profiling.options import TIMELINE_EVENTS, ProfileOptions, require_compiler
from piton.support import inheritance

if TYPE_CHECKING:
    from piton.report.profile import Profile

DEFAULT_CHIP = "910B3"


def install(
    chip: str | os.PathLike[str] | None = None,
    *,
    allow_overflow: bool | None = None,
    allow_stray_stores: bool | None = None,
    check: bool | None = None,
    time_limit: float | None = None,
    compiler: str | None = None,
    ir: Mapping[str, str | os.PathLike[str]] | None = None,
) -> None:
    """Adds the `npu` device to PyTorch and sends Triton's kernels to a simulated chip.

    A call changes only the settings that it names, for this process and the children that it then
    starts. The others stay as the command line or an earlier call left them.

    `chip` is a name that `piton chips` lists, or a chip file; the default is the 910B3. With
    `allow_overflow`, a kernel that overflows an on-chip memory warns and still gives its values.
    With `allow_stray_stores`, a store outside its tensor is dropped with a warning.
    With `check`, a launch raises on out-of-bounds accesses, races and undefined values.
    `time_limit` is the seconds on this machine's clock that one compile or one launch may take;
    `math.inf` lifts it.

    `compiler` is `vendor`, `builtin`, or `auto` for the vendor's if it is installed. `ir` maps the
    names of kernels to files of the vendor's Linalg or HIVM, which replace their compiles.
    """
    environment.check()
    seconds = _seconds(time_limit)
    from piton import _core, npu, runtime
    from piton.frontends import inductor, swft, triton
    from piton.npu import uninitialised
    from piton.profiling import profiler
    from piton.runtime.npu_adapter import NpuAdapter
    from piton.target import absolute_name, load_target
    from piton.vendor.dumps import read_dump

    switches = {
        "allow_overflow": allow_overflow,
        "allow_stray_stores": allow_stray_stores,
        "check": check,
    }
    named: dict[str, Any] = {name: bool(on) for name, on in switches.items() if on is not None}
    if chip is not None:
        named["chip"] = absolute_name(chip)
    if compiler is not None:
        require_compiler("compiler", compiler)
        named["compiler"] = compiler
    if ir is not None:
        named["ir"] = {kernel: os.path.abspath(file) for kernel, file in ir.items()}
        for kernel, file in named["ir"].items():
            read_dump(file, kernel)  # A wrong file or name is an error before any kernel runs.
    changes = dict(named)
    if not runtime.is_started():
        defaults = {
            "chip": DEFAULT_CHIP,
            "compiler": os.environ.get(inheritance.COMPILER) or "auto",
        }
        changes = defaults | inheritance.settings() | named
        require_compiler(inheritance.COMPILER, changes["compiler"])
    if "ir" in changes:
        changes["dumps"] = tuple(sorted(changes.pop("ir").items()))
    if "chip" in changes:
        name = changes.pop("chip")
        changes["target"] = load_target(chip or name)
    if seconds is not None:
        changes["time_limit"] = seconds

    active = runtime.current() if runtime.is_started() else runtime.start(changes["target"])
    profiler.current()  # In a child process, it must listen from the first launch on.
    active.settings_stack.update(**changes)
    _core.set_time_limit(active.settings.time_limit)
    active.device.drop_stray_stores(active.settings.allow_stray_stores)
    uninitialised.new_record = _core.WrittenBytes if active.settings.check else None
    inheritance.export_settings(named)
    if time_limit is not None:
        inheritance.export_time_limit(active.settings.time_limit)
    npu.install(NpuAdapter(active), install_in_receiver=install)
    triton.install()
    swft.install()
    inductor.install()


def _seconds(time_limit: float | None) -> float | None:
    """Returns the time limit from the argument, or else from the environment, or None."""
    given = (os.environ.get(inheritance.TIME_LIMIT) or None) if time_limit is None else time_limit
    if given is None:
        return None
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if (seconds := float(given)) > 0:
            return seconds
    name = inheritance.TIME_LIMIT if time_limit is None else "the time limit"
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
    compiler: str | None = None,
) -> Iterator[Profile]:
    """Simulates the launches inside the `with` block, and installs Piton first if need be.

    The profile holds the launches of all threads and child processes.

    `chip` and `compiler` apply for the length of the block. `kernel` is a glob on the kernels'
    names; of their launches, the first `launch_skip` are left out and the next `launch_count` are
    kept. `l2` is what L2 holds at each launch: `carry` (what the block's launches left), `cold` or
    `warm`. `detail` is `times`, `stalls` (adds causes, critical paths and findings) or `full` (also
    simulates the findings' advice). `progress` shows a bar on a terminal. With `timing_only`, a
    launch computes its values only if the script or a later launch needs them.
    """
    environment.check()
    from piton import runtime
    from piton.report.profile import open_profile
    from piton.target import absolute_name, load_target

    options = ProfileOptions(
        absolute_name(chip) if chip else None,
        kernel,
        l2,
        detail,
        launch_skip,
        launch_count,
        timeline_events,
        compiler,
    )
    if not runtime.is_started():
        install()
    active = runtime.current()
    with contextlib.ExitStack() as stack:
        if chip:
            stack.enter_context(active.settings_stack.override(target=load_target(chip)))
        if compiler:
            stack.enter_context(active.settings_stack.override(compiler=compiler))
        recorded = stack.enter_context(open_profile(options, progress=progress))
        if timing_only:
            deferred_before = active.deferred.count

            @stack.callback
            def count_deferred() -> None:
                recorded.outputs_not_computed = max(active.deferred.count - deferred_before, 0)

            stack.enter_context(active.settings_stack.override(timing_only=True))
        yield recorded
