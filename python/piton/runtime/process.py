"""The one runtime of this process, and the process-wide set-up that it needs."""

from __future__ import annotations

import os

import torch

from piton import _core
from piton.errors import Error
from piton.runtime.launcher import Runtime
from piton.target import Target

_runtime: Runtime | None = None


def start(target: Target) -> Runtime:
    global _runtime
    _runtime = Runtime(target)
    _core.count_interrupts()
    # If autograd ran launches on a thread of its own, one Ctrl-C would reach the script twice.
    torch.autograd.set_multithreading_enabled(False)
    # Launches and npu ops start OpenMP's threads, for which a forked child would wait forever.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
    os.register_at_fork(after_in_child=_runtime.settings_stack.end_overrides)
    return _runtime


def is_started() -> bool:
    return _runtime is not None


def current() -> Runtime:
    if _runtime is None:
        raise Error("call piton.install() first")
    return _runtime
