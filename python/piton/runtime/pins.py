"""A readers-writer lock that keeps npu memory at its address while launches and ops use it.

Sending a tensor to another process moves its memory, and multiprocessing does that on a background
thread. Moves are rare and launches are not, so each thread has a lock of its own, called its pin,
and a move takes all the pins.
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
    """Returns a context in which no other thread moves npu memory."""
    return _thread.pin


@contextlib.contextmanager
def moving_memory() -> Iterator[None]:
    """Waits until no other thread is inside `pinned()`, and keeps them out for the block."""
    timeout_s = 0.01
    while True:
        with _pins_lock, contextlib.ExitStack() as held:
            for pin in list(_pins):
                # A pinned thread may be waiting for a thread whose pin is held here. To avoid that
                # deadlock, release all pins after a timeout and try again.
                if not pin.acquire(timeout=timeout_s):
                    break
                held.callback(pin.release)
            else:
                yield
                return
        time.sleep(0.001)
        timeout_s *= 2


def _forget_other_threads() -> None:
    _pins.clear()
    _pins.add(_thread.pin)
    _pins_lock.release()


os.register_at_fork(
    before=_pins_lock.acquire,
    after_in_parent=_pins_lock.release,
    after_in_child=_forget_other_threads,
)
