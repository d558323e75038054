"""Locks that are held only briefly, and last as long as the process."""

from __future__ import annotations

import os
import threading


def lock_free_in_forks() -> threading.RLock:
    """A fork waits for it, since the thread that holds it would be missing from the child."""
    lock = threading.RLock()
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
    return lock
