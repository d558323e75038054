"""Finds the folder in which Piton keeps what it downloads and builds."""

from __future__ import annotations

import os
from pathlib import Path


def home() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("PITON_HOME") or Path(caches, "piton")).absolute()
