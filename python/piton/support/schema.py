"""Checks stored JSON against a picture of it, so that the code which uses it can trust it.

    {"name": TEXT, "strides?": [INTEGER], "bytes": {str: COUNT}, "span": (REAL, REAL)}

A key that ends in `?` may be missing, `str` stands for any other key, and a tuple is a list of that
length. Keys that the picture lacks are allowed, since later versions may add them.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from piton.support.reading import check_format

_LARGEST = 2**63  # so that no sum or product of two overflows a float


class Rule(NamedTuple):
    wanted: str
    holds: Callable[[Any], bool]


class OrNull(NamedTuple):
    picture: Any


def between(least: int, most: int) -> Rule:
    return Rule(
        f"a whole number from {least} to {most}", lambda n: type(n) is int and least <= n <= most
    )


def one_of(*words: str) -> Rule:
    return Rule(f"one of {', '.join(words)}", lambda word: word in words)


TEXT = Rule("text", lambda value: type(value) is str)
FLAG = Rule("true or false", lambda value: type(value) is bool)
INTEGER = Rule("a whole number", lambda n: type(n) is int and abs(n) <= _LARGEST)
COUNT = Rule("a whole number from 0", lambda n: type(n) is int and 0 <= n <= _LARGEST)
SOME = Rule("a whole number from 1", lambda n: type(n) is int and 1 <= n <= _LARGEST)
REAL = Rule("a number", lambda x: type(x) in (int, float) and abs(x) <= _LARGEST)
POSITIVE = Rule("a number above 0", lambda x: REAL.holds(x) and x >= 1 / _LARGEST)
ANY = Rule("finite", lambda value: _is_finite(value))


class MismatchError(ValueError):
    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.place = ""

    def __str__(self) -> str:
        return f"{self.place.removeprefix('.') or 'it'} {self.args[0]}"


def check_stored(place: object, document: Any, version: int, picture: dict[Any, Any]) -> None:
    """The `format` comes first, since a newer file need not fit the picture."""
    if type(document) is dict and "format" in document:
        check_format(place, document["format"], version)
    check(document, {"format": REAL, **picture})


def check(value: Any, picture: Any) -> None:
    """Raises a `MismatchError` such as `launches[2].cycles is '9', not a whole number`."""
    parts: Iterable[tuple[str | int, Any, Any]]
    if isinstance(picture, Rule):
        return _expect(picture.holds(value), value, picture.wanted)
    if isinstance(picture, OrNull):
        return None if value is None else check(value, picture.picture)
    if isinstance(picture, dict):
        _expect(type(value) is dict, value, "a JSON object")
        parts = _fields(value, picture)
    elif isinstance(picture, tuple):
        is_as_long = type(value) is list and len(value) == len(picture)
        _expect(is_as_long, value, f"a list of {len(picture)}")
        parts = zip(itertools.count(), value, picture)
    else:
        _expect(type(value) is list, value, "a list")
        parts = zip(itertools.count(), value, itertools.repeat(picture[0]))
    for key, part, inner in parts:
        try:
            check(part, inner)
        except MismatchError as error:
            error.place = (f"[{key}]" if type(key) is int else f".{key:.60}") + error.place
            raise


def _expect(holds: bool, value: Any, wanted: str) -> None:
    if not holds:
        raise MismatchError(f"is {value!r:.40}, not {wanted}")


def _fields(table: dict[str, Any], picture: dict[Any, Any]) -> Iterable[tuple[str, Any, Any]]:
    for key in picture:
        if key not in table and key is not str and not key.endswith("?"):
            alike = [repr(other) for other in table if other.casefold().strip() == key]
            raise MismatchError(f"lacks {key!r}" + "".join(f" (it has {each})" for each in alike))
    other = picture.get(str, ANY)
    for key, value in table.items():
        yield key, value, picture[key] if key in picture else picture.get(f"{key}?", other)


def _is_finite(value: Any) -> bool:
    if type(value) in (list, dict):
        return all(map(_is_finite, value.values() if type(value) is dict else value))
    return type(value) is not float or math.isfinite(value)
