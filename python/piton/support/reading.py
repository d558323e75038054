"""The one place that reads the text files which users hand us (docs/reference/formats.md)."""

from __future__ import annotations

import difflib
import json
import os
from collections.abc import Iterable
from pathlib import Path

from piton.errors import InvalidInputError

MIB = 1 << 20


def read_text(path: Path, most_bytes: int, errors: str = "strict") -> str:
    """UTF-8, or what a byte-order mark says. Each line ends in a line feed alone."""
    data = bytearray()
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size  # 0 for a pipe
            while max(size, len(data)) <= most_bytes and (chunk := file.read(MIB)):
                data += chunk
    except (OSError, ValueError) as error:
        raise InvalidInputError(f"{path}: {getattr(error, 'strerror', error)}") from None
    if max(size, len(data)) > most_bytes:
        raise InvalidInputError(f"{path}: such a file has at most {most_bytes // MIB} MiB")
    try:
        text = data.decode(json.detect_encoding(data), errors)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidInputError(
            f"{path}:{line}: this is not UTF-8. Save the file as UTF-8"
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def check_format(place: object, found: object, known: int) -> None:
    """`found` is the version that a stored file gives."""
    if found == known:
        return
    if type(found) is int and found > known:
        raise InvalidInputError(
            f"{place}: its format is {found}, and this Piton reads {known}. Upgrade Piton"
        )
    given = "none" if found is None else f"{found!r:.40}"
    raise InvalidInputError(f"{place}: expected `format` to be {known}, found {given}")


def suggestion(name: str, names: Iterable[str]) -> str:
    """What to add to a message, if `name` is one of `names` misspelt or in another case."""
    known = {each.casefold(): each for each in names}
    close = difflib.get_close_matches(name[:200].casefold(), known, 1, 0.8)
    return f" (did you mean {known[close[0]]}?)" if close else ""
