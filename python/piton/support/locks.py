"""The lock that all of Piton uses."""

from __future__ import annotations

import os
import threading
import weakref

from piton import _core


class Lock:
    """A re-entrant lock that is safe across `fork`, and that honours Ctrl-C in every thread.

    Only the forking thread exists in a child process, so a plain lock that another thread held
    would stay locked there. This lock is free in the child. With `blocks_fork`, a fork first waits
    for the lock, so that the child never sees the guarded state half updated. Use that only for a
    lock that lasts as long as the process.
    """

    def __init__(self, *, blocks_fork: bool = False) -> None:
        self._lock = threading.RLock()
        if blocks_fork:
            lock = self._lock
            os.register_at_fork(
                before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
            )
        else:
            _freed_in_children.add(self)

    def __enter__(self) -> None:
        if self._lock.acquire(blocking=False):
            return
        # Python interrupts only the main thread. Other threads learn of a Ctrl-C from the stopper.
        stopper = _core.Stopper()
        self._lock.acquire()
        try:
            stopper.check()
        except BaseException:
            self._lock.release()
            raise

    def __exit__(self, *failure: object) -> None:
        self._lock.release()

    def _reset_if_held_by_other_thread(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock = threading.RLock()


_freed_in_children: weakref.WeakSet[Lock] = weakref.WeakSet()


def _free_locks_of_other_threads() -> None:
    for lock in _freed_in_children:
        lock._reset_if_held_by_other_thread()


os.register_at_fork(after_in_child=_free_locks_of_other_threads)
