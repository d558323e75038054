"""The lock at which threads take turns with the device, or with Triton's front end."""

from __future__ import annotations

import os
import threading

from piton import _core


class Turns:
    """Re-entrant. Ctrl-C also stops the threads that wait for it, and a forked child finds it free.

    It lasts as long as the process.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        os.register_at_fork(after_in_child=self._forget_other_threads)

    def __enter__(self) -> None:
        if self._lock.acquire(blocking=False):
            return
        stopper = _core.Stopper()
        self._lock.acquire()
        try:
            stopper.check()
        except BaseException:
            self._lock.release()
            raise

    def __exit__(self, *failure: object) -> None:
        self._lock.release()

    def _forget_other_threads(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock = threading.RLock()
