"""Waits for the work that a script leaves behind when its main module returns."""

from __future__ import annotations

import atexit
import contextlib
import multiprocessing.util  # noqa: F401 (its exit handler joins child processes)
import os
import sys
import threading
import time

import psutil

from piton import _core
from piton.support import inheritance

_POLL_SECONDS = 0.1
# Processes that use less than _IDLE_CPU_SECONDS of CPU time in _IDLE_SECONDS are assumed to be
# waiting for the script to exit.
_IDLE_SECONDS = 5
_IDLE_CPU_SECONDS = 0.1
# A busy process that has not loaded Piton may be about to, or may be a monitor that never ends.
_MAX_SECONDS_WITHOUT_DEVICE = 30
_NOTICE_SECONDS = 2
_STILL_RUNNING = "child processes were still running at the end ({})"
# These helpers of `multiprocessing` and PyTorch always outlive the script, and launch nothing.
_HELPERS = ("multiprocessing.resource_tracker", "multiprocessing.forkserver", "torch_shm_manager")


def shut_down_like_python() -> None:
    """Joins threads and runs exit handlers, as the interpreter does when it exits.

    Threads and exit handlers can launch kernels, so this must happen before a profile closes.
    Afterwards, no thread pool or process pool accepts work.
    """
    threading._shutdown()  # type: ignore[attr-defined]
    # Python would now stop daemon threads. Here they keep running, and would print errors while
    # PyTorch's exit handlers run.
    threading.excepthook = lambda failure: None
    atexit._run_exitfuncs()


def wait_for_descendants() -> str | None:
    """Waits while other processes that the script started are busy, as with an unwaited `Popen`.

    Returns None, or a description of those that are left and could still launch.
    """
    started = last_busy = last_with_device = time.monotonic()
    used: dict[psutil.Process, float] = {}
    has_shown_notice = False
    while running := _descendants():
        now = time.monotonic()
        with_device = list(filter(_has_piton, running))
        totals = {each: _cpu_seconds(each) for each in running}
        if sum(total - used.get(each, 0) for each, total in totals.items()) > _IDLE_CPU_SECONDS:
            last_busy, used = now, totals
        elif now - last_busy > _IDLE_SECONDS:
            return _STILL_RUNNING.format(_pids(with_device)) if with_device else None
        if with_device:
            last_with_device = now
        elif now - last_with_device > _MAX_SECONDS_WITHOUT_DEVICE:
            return _STILL_RUNNING.format(_pids(running))
        if now - started > _NOTICE_SECONDS and not has_shown_notice:
            has_shown_notice = True
            notice = f"piton: waiting for child processes ({_pids(running)}); Ctrl-C stops"
            print(notice, file=sys.stderr)
        time.sleep(_POLL_SECONDS)
    return None


def _pids(processes: list[psutil.Process]) -> str:
    return ", ".join(str(each.pid) for each in processes)


def _descendants() -> list[psutil.Process]:
    """Finds descendants, including orphans, whose environment still names our profile folder."""
    ours, folder = psutil.Process().children(recursive=True), inheritance.profile_folders()[-1]
    found = []
    for process in psutil.process_iter(["environ", "cmdline", "status"]):
        inherited = (process.info["environ"] or {}).get(inheritance.INHERITED, "")
        is_descendant = process in ours or os.path.basename(folder) in inherited
        is_helper = any(name in " ".join(process.info["cmdline"] or ()) for name in _HELPERS)
        if is_descendant and not is_helper and process.info["status"] != psutil.STATUS_ZOMBIE:
            found.append(process)
    return found


def _cpu_seconds(process: psutil.Process) -> float:
    with contextlib.suppress(psutil.Error):
        times = process.cpu_times()
        return times.user + times.system
    return 0


def _has_piton(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return os.path.realpath(_core.__file__) in (each.path for each in process.memory_maps())
    return False
