"""Reads the text files that users give to Piton (docs/reference/formats.md)."""

from __future__ import annotations

import codecs
from pathlib import Path

from piton.errors import InvalidInputError

MIB = 1 << 20


def read_text(path: Path, max_bytes: int, errors: str = "strict") -> str:
    """Reads UTF-8, or UTF-16 with a byte-order mark. All line ends become line feeds."""
    try:
        size = path.stat().st_size  # This is 0 for a pipe, so the read has a limit too.
        with path.open("rb") as file:
            data = file.read(max_bytes + 1) if size <= max_bytes else b""
    except (OSError, ValueError) as error:
        raise InvalidInputError(f"{path}: {getattr(error, 'strerror', error)}") from None
    if max(size, len(data)) > max_bytes:
        raise InvalidInputError(f"{path}: such a file has at most {max_bytes // MIB} MiB")
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig", errors)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidInputError(
            f"{path}:{line}: this is not UTF-8. Save the file as UTF-8"
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
