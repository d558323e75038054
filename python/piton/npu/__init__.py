"""This package implements PyTorch's `npu` device in host memory, and a stand-in `torch_npu`.

Importing this package changes nothing, and does not import torch.
"""

from __future__ import annotations

import threading
from collections.abc import Callable

from piton.npu import runtime as _runtime
from piton.npu.runtime import Runtime, use_runtime

__all__ = ["Runtime", "install", "use_runtime"]

_install_lock = threading.Lock()
_installed = False


def install(runtime: Runtime, install_in_receiver: Callable[[], None] | None = None) -> None:
    """Adds the `npu` device to torch and makes `torch_npu` importable. Later calls do nothing.

    `install_in_receiver` is pickled with each tensor that is sent to another process. It is called
    there if that process has no `npu` device yet.
    """
    global _installed
    with _install_lock:
        if _installed:
            return
        from piton.npu import backend

        _runtime.active = runtime
        _runtime.install_in_receiver = install_in_receiver
        backend.register()
        _installed = True
