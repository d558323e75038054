"""The public `piton.Profile`.

Imports are late here, so that reading a saved profile loads neither PyTorch nor the writers.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from piton.profiling.model import ProfileData
from piton.profiling.options import ProfileOptions


class Profile(ProfileData):
    """The simulated launches of a run, with methods to save and to display them."""

    def save(self, directory: str | os.PathLike[str]) -> Path:
        """Writes `profile.json`, the report, the trace and the CSV files. Returns the first."""
        from piton.report.files import write_all

        return write_all(self, Path(directory))

    def _repr_html_(self) -> str:
        from piton.report.page import as_frame

        return as_frame(self)


@contextlib.contextmanager
def open_profile(options: ProfileOptions, *, progress: bool = False) -> Iterator[Profile]:
    """Records the launches of a `with` block. Piton must already be installed."""
    from piton import runtime
    from piton.profiling import profiler
    from piton.profiling.progress import progress_bar

    profile = Profile(runtime.current().target.name)
    with (
        profiler.current().recording(profile, options) as recording,
        progress_bar(recording) if progress else contextlib.nullcontext(),
    ):
        yield profile
