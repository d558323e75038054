"""Inductor runs whatever file has the right name in its cache, even one that was cut short."""

from __future__ import annotations

import contextlib
import functools
from pathlib import Path
from typing import Any

from piton.files import write_whole
from piton.inductor.private import module


def _write(
    path: str, content: str | bytes, make_dirs: bool = False, encode_utf_8: bool = True
) -> None:
    """Inductor's own leaves its hidden file behind on a full disk, and does not name the place."""
    if make_dirs:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
    write_whole(Path(path), content)


def _mend(path: str, code: str) -> None:
    with contextlib.suppress(OSError):
        if Path(path).read_bytes().strip() == code.encode(errors="backslashreplace").strip():
            return
    _write(path, code, make_dirs=True)


@functools.cache
def keep_whole() -> None:
    """Generated code is compared with its file before that is run, and written again if need be."""
    codecache, graph = (
        module("_inductor.codecache"),
        module("_inductor.output_code").CompiledFxGraph,
    )
    write_new, write_cached = codecache.PyCodeCache.write, graph.write_to_disk

    def write(code: str, extra: str = "") -> tuple[str, str]:
        key, path = write_new(code, extra)
        _mend(path, code)
        return key, path

    def write_to_disk(self: Any) -> str:
        path: str = write_cached(self)
        _mend(path, self.source_code)
        return path

    codecache.write_atomic = _write
    codecache.PyCodeCache.write = staticmethod(write)
    graph.write_to_disk = write_to_disk
