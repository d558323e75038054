"""A readers-writer lock that keeps npu memory at its address while launches and ops use it.

Sending a tensor to another process moves its memory, and multiprocessing does that on a background
thread. Moves are rare and launches are not, so each thread has a lock of its own, and a move takes
them all.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
import weakref
from collections.abc import Iterator

_pins: weakref.WeakSet[threading.RLock] = weakref.WeakSet()
_pins_lock = threading.RLock()


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.pin = threading.RLock()
        with _pins_lock:
            _pins.add(self.pin)


_thread = _ThreadState()


def pinned() -> threading.RLock:
    """A context in which no other thread moves npu memory."""
    return _thread.pin


@contextlib.contextmanager
def moving_memory() -> Iterator[None]:
    """A context in which no other thread is inside `pinned()`."""
    patience_s = 0.01
    while True:
        with _pins_lock, contextlib.ExitStack() as held:
            for pin in list(_pins):
                # A pinned thread may be waiting for one whose pin is held here, so give all back.
                if not pin.acquire(timeout=patience_s):
                    break
                held.callback(pin.release)
            else:
                yield
                return
        time.sleep(0.001)
        patience_s *= 2


def _forget_other_threads() -> None:
    _pins.clear()
    _pins.add(_thread.pin)
    _pins_lock.release()


os.register_at_fork(
    before=_pins_lock.acquire,
    after_in_parent=_pins_lock.release,
    after_in_child=_forget_other_threads,
)
