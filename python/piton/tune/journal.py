"""Keeps each result as it comes, so that a search that was killed can go on.

A search is deterministic. To resume, it starts again and finds its earlier trials here.
"""

from __future__ import annotations

import contextlib
import json
from pathlib import Path
from typing import Any

FORMAT = 1


class Journal:
    """Its first line says which launch, chip and model it is for. Each other line is a result."""

    def __init__(self, path: Path | None, fingerprint: str) -> None:
        self._path = path
        self._results: dict[str, dict[str, Any]] = {}
        if path is None:
            return
        header = json.dumps({"format": FORMAT, "search": fingerprint}).encode()
        lines = path.read_bytes().splitlines() if path.exists() else []
        if lines[:1] != [header]:
            path.write_bytes(header)
            return
        for line in lines[1:]:
            # A kill can cut the last line short.
            with contextlib.suppress(ValueError, TypeError):
                key, result = json.loads(line)
                self._results[key] = dict(result)

    def get(self, key: str) -> dict[str, Any] | None:
        return self._results.get(key)

    def add(self, key: str, result: dict[str, Any]) -> None:
        self._results[key] = result
        # These two say more about the machine than about the config, so they get another try.
        if self._path is not None and result.get("reason") not in ("crashed", "timeout"):
            with self._path.open("a", encoding="utf-8") as file:
                file.write("\n" + json.dumps([key, result]))
