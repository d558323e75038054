"""Quantities and names as people read them."""

from __future__ import annotations

import re

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def size(nbytes: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if nbytes < 10 * 1024:
            return f"{int(nbytes + 0.5)} {unit}"
        nbytes /= 1024
    return f"{int(nbytes + 0.5)} GiB"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "es" if noun.endswith("ch") else "s")


def printable(text: str) -> str:
    """Spells out what a terminal would obey, or UTF-8 cannot hold."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)
