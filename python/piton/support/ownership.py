"""Tells the files that Piton wrote from a user's own, so that only the former are replaced.

A *signature* is a regular expression that matches the start of each file of one kind. Files that
users may well edit also carry a checksum.
"""

from __future__ import annotations

import itertools
import os
import re
import sys
import zlib
from collections.abc import Mapping
from pathlib import Path

from piton.errors import InvalidInputError
from piton.support.files import write_whole

_SIGNATURE_BYTES = 1 << 16
_CHECKSUM_LINE = "# Piton replaces this file only while it is unedited. Checksum: {:08x}\n"
_CHECKSUM = re.compile(rb"^# Piton replaces this file .* Checksum: ([0-9a-f]{8})\r?\n?", re.M)


def has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def has_signature(path: Path, signature: bytes) -> bool:
    with path.open("rb") as file:
        return re.match(signature, file.read(_SIGNATURE_BYTES), re.DOTALL) is not None


def require_replaceable(path: Path, signature: bytes) -> None:
    if has_content(path) and not has_signature(path, signature):
        raise InvalidInputError(
            f"{path} is not a file of this kind that Piton wrote, so it is not replaced. "
            "Move it, or write somewhere else"
        )


def require_all_replaceable(folder: Path, signatures: Mapping[str, bytes]) -> None:
    for name, signature in signatures.items():
        require_replaceable(folder / name, signature)


def with_checksum(text: str) -> str:
    """Appends a line with a checksum of the text. It is a comment in both Python and TOML."""
    return text + _CHECKSUM_LINE.format(zlib.crc32(text.encode(errors="backslashreplace")))


def require_unedited(path: Path) -> None:
    """Refuses a file whose checksum is wrong. `keep_if_unverified` handles one with none."""
    content = path.read_bytes() if has_content(path) else b""
    found = _CHECKSUM.search(content)
    if found and int(found[1], 16) != zlib.crc32(_CHECKSUM.sub(b"", content)):
        raise InvalidInputError(
            f"{path} has been edited since Piton wrote it, so it is not replaced. "
            "Move it, or write somewhere else"
        )


def keep_if_unverified(path: Path) -> None:
    """Keeps a copy of a file that has no checksum to show that it is unedited."""
    if has_content(path) and not _CHECKSUM.search(path.read_bytes()):
        keep_beside(path)


def keep_if_foreign(path: Path, signature: bytes) -> None:
    """Backs up a file that Piton did not write, before a vendor API overwrites it."""
    if has_content(path) and not has_signature(path, signature):
        keep_beside(path)


def keep_beside(path: Path) -> None:
    """Copies the file to NAME.orig, or to NAME.orig.2 and so on if that holds something else."""
    content = path.read_bytes()
    for suffix in itertools.chain([""], (f".{number}" for number in itertools.count(2))):
        kept = path.with_name(f"{path.name}.orig{suffix}")
        if not os.path.lexists(kept):
            write_whole(kept, content)
            print(f"piton: kept the earlier {path} as {kept.name}", file=sys.stderr)
            return
        if kept.is_file() and kept.read_bytes() == content:
            return
