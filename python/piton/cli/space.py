"""Parses the values of `piton tune --space` and `--derive`."""

from __future__ import annotations

import contextlib
import functools
import math
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from piton.errors import InvalidInputError

# A separator is a comma or a semicolon, in ASCII or from a Chinese keyboard. Quotes protect one.
_SEPARATORS = ",;\uff0c\uff1b\u3001"
_WORD = re.compile(rf"""\s*("[^"]*"\s*|'[^']*'\s*|[^{_SEPARATORS}]*)(?:[{_SEPARATORS}]|$)""")
_BOOLS = {"true": True, "false": False}
_NUMBER_PARSERS: tuple[Callable[[str], float], ...] = (int, functools.partial(int, base=0), float)


def assignments(option: str, given: list[str] | None) -> dict[str, str]:
    """Splits each `NAME=TEXT` of a repeated option."""
    found: dict[str, str] = {}
    for each in given or ():
        name, _, text = (part.strip() for part in each.lstrip("\ufeff").partition("="))
        if not name.isidentifier() or not text or name in found:
            raise InvalidInputError(f"{option} takes NAME=..., once for each name, not {each!r}")
        found[name] = text
    return found


def parse_space(given: list[str] | None) -> dict[str, list[Any]]:
    space = {}
    for name, text in assignments("--space", given).items():
        *words, _ = _WORD.findall(text.strip("[](){}").strip(" ").rstrip(_SEPARATORS) + ",")
        space[name] = [_value(name, word.strip()) for word in words]
    return space


def _value(name: str, word: str) -> Any:
    """Reads a word as quoted text, a bool or a number. Any other word is text."""
    if len(word) > 1 and word[0] == word[-1] and word[0] in "'\"":
        return word[1:-1]
    invalid = InvalidInputError(f"--space {name}: {word!r:.60} is not a number, a bool or text")
    if word in ("", "None"):
        raise invalid
    plain = unicodedata.normalize("NFKC", word).lower()
    number = _number(plain)
    if number is None:
        return _BOOLS.get(plain, word)
    fits = number.bit_length() <= 64 if isinstance(number, int) else math.isfinite(number)
    if not fits:
        raise invalid
    return number


def _number(word: str) -> float | None:
    # `float` would also accept "inf" and "nan", which are text here.
    if any(map(str.isdigit, word)):
        for parse in _NUMBER_PARSERS:
            with contextlib.suppress(ValueError):
                return parse(word)
    return None


def check_kinds(values: Mapping[str, Sequence[Any]], originals: Mapping[str, Any]) -> None:
    """Refuses text for a numeric parameter, which is a typing mistake such as `64 128`."""
    for name, given in values.items():
        original = originals.get(name)
        texts = [value for value in given if isinstance(value, str)]
        if texts and isinstance(original, int | float):
            wanted = "true or false" if isinstance(original, bool) else "a number"
            raise InvalidInputError(
                f"--space {name}: {texts[0]!r:.60} is not {wanted}. Put commas between values"
            )
