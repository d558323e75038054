"""`--space` and `--derive`, as people type them."""

from __future__ import annotations

import contextlib
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from piton.errors import InvalidInputError

# A word, quoted or not, and what ends it. A Chinese keyboard gives the wide marks.
_VALUE = re.compile(
    r"""\s*("[^"]*"\s*|'[^']*'\s*|[^,;\uff0c\uff1b\u3001]*)([,;\uff0c\uff1b\u3001]|$)"""
)
_FLAGS = {"true": True, "false": False}


def assignments(option: str, given: list[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for each in given or ():
        name, _, text = (part.strip() for part in each.lstrip("\ufeff").partition("="))
        if not name.isidentifier() or not text or name in found:
            raise InvalidInputError(f"{option} takes NAME=..., once for each name, not {each!r}")
        found[name] = text
    return found


def parse_space(given: list[str] | None) -> dict[str, list[Any]]:
    return {name: _values(name, text) for name, text in assignments("--space", given).items()}


def _values(name: str, text: str) -> list[Any]:
    text = text.strip("[](){}").strip()
    words = [found[1].strip() for found in _VALUE.finditer(text) if found[0]]
    return [_value(name, word) for word in words or [""]]


def _value(name: str, word: str) -> Any:
    if len(word) > 1 and word[0] == word[-1] and word[0] in "'\"":
        return word[1:-1]
    plain = unicodedata.normalize("NFKC", word).lower()
    if plain in _FLAGS:
        return _FLAGS[plain]
    for base in (10, 0):
        with contextlib.suppress(ValueError):
            if (number := int(plain, base)).bit_length() <= 64:
                return number
            plain = ""
    with contextlib.suppress(ValueError):
        if math.isfinite(real := float(plain)):
            return real
        plain = "" if any(map(str.isdigit, plain)) else plain
    if not plain or word == "None":
        raise InvalidInputError(f"--space {name}: {word!r:.60} is not a number, a bool or text")
    return word


def check_kinds(values: Mapping[str, Sequence[Any]], originals: Mapping[str, Any]) -> None:
    """Text in place of a number is a slip, such as `64 128`, and would only fail its trial."""
    for name, given in values.items():
        if isinstance(originals.get(name), int | float):
            for word in (value for value in given if isinstance(value, str)):
                wanted = "true or false" if isinstance(originals[name], bool) else "a number"
                raise InvalidInputError(
                    f"--space {name}: {word!r:.60} is not {wanted}. Put commas between values"
                )
