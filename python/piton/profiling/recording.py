"""A profile while it is open: which launches it admits, and how they reach it."""

from __future__ import annotations

import fnmatch
import math
import os
import threading
from collections.abc import Callable, Hashable

import msgspec

from piton import _core
from piton.profiling.channels import Channel, HostOpMessage, LaunchMessage
from piton.profiling.details import DetailSampler, SourceKeeper, limits_of
from piton.profiling.findings import Analyst
from piton.profiling.model import ProfileData
from piton.profiling.options import ProfileOptions
from piton.profiling.rows import Detail, Launch, Limits
from piton.target.chip import Chip

_MESSAGE_LOST = "a child process could not finish sending a launch"


class Recording:
    """Fills a profile that is open in this process."""

    def __init__(self, options: ProfileOptions, channel: Channel, profile: ProfileData) -> None:
        self.options, self.channel, self.profile = options, channel, profile
        profile.is_op_level = options.kernel is not None
        self.details = DetailSampler(profile)
        self.sources = SourceKeeper(profile)
        self.analyst = Analyst()
        # A progress bar reads these two.
        self.progress: _core.Progress | None = None
        self.latest_kernel = ""
        self._launches, self._host_ops = profile.launches, profile.host_ops
        self._chips: list[str] = []
        self._process = os.getpid()
        self._lock = threading.RLock()
        profile.before_read = self.collect

    def admit(self, kernel: str, in_trial: bool) -> bool:
        """Returns whether to record a launch that is about to run.

        The launch counts towards `launch_skip` and `launch_count`, unless it is part of a trial.
        """
        options = self.options
        if options.kernel is not None and not fnmatch.fnmatchcase(kernel, options.kernel):
            return False
        if options.launch_skip == 0 and options.launch_count is None:
            return True
        with self._lock:
            number = self.channel.launches_counted if in_trial else self.channel.count_launch()
        return 0 <= number - options.launch_skip < (options.launch_count or math.inf)

    def add(self, launch: Launch, chip: Chip) -> int:
        """Appends a launch to the profile, and returns its index."""
        with self._lock:
            self.collect()
            return self._append(launch, lambda: limits_of(chip))

    def add_detail(
        self, group: Hashable, index: int, make_detail: Callable[[int], Detail] | None
    ) -> None:
        with self._lock:
            self.details.add(group, index, self._launches[index].cycles, make_detail)

    def finish_launch(self, index: int) -> None:
        """Is called once the launch has its findings. A subclass sends it to a parent process."""

    def add_host_op(self, name: str) -> None:
        with self._lock:
            self._host_ops[name] += 1

    def collect(self) -> None:
        """Adds what child processes have sent to the profile."""
        if os.getpid() != self._process:
            return
        with self._lock:
            for message in self.channel.receive():
                if isinstance(message, HostOpMessage):
                    self._host_ops[message.name] += 1
                elif isinstance(message, LaunchMessage):
                    self._add_from_child(message)
                else:
                    self.profile.incomplete = _MESSAGE_LOST

    def close(self) -> None:
        # A forked child that leaves its parent's `with` block must not close the parent's profile.
        if os.getpid() != self._process:
            return
        self.channel.remove()
        self.profile.before_read = None
        self.collect()
        if self.channel.ends_in_part_of_a_message:
            self.profile.incomplete = _MESSAGE_LOST

    def _append(self, launch: Launch, limits: Callable[[], Limits | None]) -> int:
        # The chip comes from the launches, since a front end or a nested profile may change it.
        if not self._chips:
            self.profile.limits = limits()
        if launch.chip not in self._chips:
            self._chips.append(launch.chip)
            self.profile.chip = " and ".join(self._chips)
        self._launches.append(launch)
        return len(self._launches) - 1

    def _add_from_child(self, message: LaunchMessage) -> None:
        launch, detail = message.launch, message.detail
        index = self._append(launch, lambda: message.limits)
        for file, lines in message.sources.items():
            self.profile.sources.setdefault(file, {}).update(lines)
        if not launch.critical_path:
            return
        shapes = [arg.shape for arg in launch.args]
        group = repr((launch.kernel, launch.file, launch.grid, launch.constants, shapes))
        if detail is None:
            self.add_detail(group, index, None)
        else:
            self.add_detail(group, index, lambda at: msgspec.structs.replace(detail, launch=at))
