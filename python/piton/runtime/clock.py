"""The device's simulated clock, which `do_bench`, autotuners and `torch.npu.Event` read."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import warnings
from collections import Counter

from piton.errors import PartialTimeWarning
from piton.runtime.events import Events, HostOpEvent, LaunchEvent, Listener, SimulatedLaunch
from piton.support.locks import Lock


@dataclasses.dataclass(frozen=True)
class Timestamp:
    """The totals of a clock at one moment. Only the difference between two has a meaning."""

    kernel_us: float
    host_ops: Counter[str]
    host_roofline_us: float


class Clock(Listener):
    """Adds up the simulated time of launches. It advances only while it is running."""

    def __init__(self, events: Events) -> None:
        self._events = events
        self._lock = Lock()
        self._runs_forever = False
        self._kernel_us = 0.0
        self._host_ops: Counter[str] = Counter()
        self._host_roofline_us = 0.0

    def running(self) -> contextlib.AbstractContextManager[None]:
        """Runs the clock during a `with` block, in which all threads' launches are simulated."""
        return self._events.subscribed(self)

    def run_forever(self) -> None:
        with self._lock:
            if not self._runs_forever:
                self._runs_forever = True
                self._events.subscribe(self)

    def now(self) -> Timestamp:
        with self._lock:
            return Timestamp(self._kernel_us, self._host_ops.copy(), self._host_roofline_us)

    def wants_launches(self) -> bool:
        return True

    def on_launch(self, event: LaunchEvent) -> None:
        event.when_finished(self._advance)

    def _advance(self, launch: SimulatedLaunch) -> None:
        self._kernel_us += round(launch.timing.cycles) / launch.kernel.target.chip.mhz

    def on_host_op(self, event: HostOpEvent) -> None:
        with self._lock:
            self._host_ops[event.name] += 1
            self._host_roofline_us += event.roofline_us


def elapsed_ms(start: Timestamp, end: Timestamp, *, ignores_host_ops: bool) -> float:
    """Returns the time between two timestamps, or NaN if PyTorch ops ran between them.

    PyTorch ops are not simulated, so a number would understate the time.
    """
    kernel_us = end.kernel_us - start.kernel_us
    host_ops = end.host_ops - start.host_ops
    if not host_ops or ignores_host_ops:
        return round(kernel_us, 6) / 1e3
    warnings.warn(
        f"this time is NaN, because Piton does not simulate {', '.join(host_ops)}. "
        f"The kernels take {kernel_us:.2f} us (simulated); a roofline estimate for the "
        f"PyTorch ops adds at least {end.host_roofline_us - start.host_roofline_us:.2f} us",
        PartialTimeWarning,
        stacklevel=5,  # the user's call of `Event.elapsed_time` or `do_bench`
    )
    return math.nan
