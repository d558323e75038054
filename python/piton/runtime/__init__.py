"""The simulated device of this process, on which every front end launches its kernels.

`launcher.Runtime` runs each launch and tells its listeners about it (`events`). The profiler,
capture and the timers are such listeners, so this package does not depend on any of them.
"""

from piton.runtime.calls import Call, Grid, Launchable
from piton.runtime.launcher import Runtime
from piton.runtime.process import current, is_started, start

__all__ = ["Call", "Grid", "Launchable", "Runtime", "current", "is_started", "start"]
