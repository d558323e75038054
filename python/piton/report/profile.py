"""The public `piton.Profile`."""

from __future__ import annotations

import os
from pathlib import Path

from piton.profiling.model import ProfileData


class Profile(ProfileData):
    """The simulated launches of a run, with methods to save and to display them."""

    # The writers are imported late, so that `import piton` does not load Jinja and Pygments.

    def save(self, directory: str | os.PathLike[str]) -> Path:
        """Writes `profile.json`, the report, the trace and the CSV files. Returns the first."""
        from piton.report.files import write_all

        return write_all(self, Path(directory))

    def _repr_html_(self) -> str:
        from piton.report.page import as_frame

        return as_frame(self)
