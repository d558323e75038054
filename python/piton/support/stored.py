"""What the readers of Piton's stored formats share: the version check, and bounded number types.

The `json` module parses the text, and msgspec then checks it against a struct. msgspec's own parser
is not used, since it refuses the escapes that stand for file names which are not valid Unicode.
"""

from __future__ import annotations

import json
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from piton.errors import InvalidInputError

T = TypeVar("T")

# With this bound, no sum or product of two stored numbers overflows a float.
_LARGEST = 2**63 - 1

Integer = Annotated[int, Meta(ge=-_LARGEST, le=_LARGEST)]
Count = Annotated[int, Meta(ge=0, le=_LARGEST)]
PositiveCount = Annotated[int, Meta(ge=1, le=_LARGEST)]
Real = Annotated[float, Meta(ge=-_LARGEST, le=_LARGEST)]
PositiveReal = Annotated[float, Meta(ge=1 / _LARGEST, le=_LARGEST)]


def parse_versioned_json(place: object, text: str | bytes, version: int) -> Any:
    """Parses a JSON document, and refuses it if its `format` is not `version`.

    The version is checked before any other field, since a newer file may have other fields.
    """
    document = json.loads(text)
    if isinstance(document, dict) and "format" in document:
        check_format(place, document["format"], version)
    return document


def validate(document: Any, schema: type[T]) -> T:
    """Converts parsed JSON to a struct. Raises a ValueError that names the first bad field."""
    try:
        converted = msgspec.convert(document, schema)
    except msgspec.ValidationError as error:
        raise ValueError(f"{error!s:.300}") from None
    # NaN and infinity are refused in untyped fields too, since they could not be written back.
    json.dumps(document, allow_nan=False)
    return converted


def check_format(place: object, found: object, known: int) -> None:
    """Raises unless the version `found` in the file at `place` is the `known` one."""
    if found == known:
        return
    if type(found) is int and found > known:
        raise InvalidInputError(
            f"{place}: its format is {found}, and this Piton reads {known}. Upgrade Piton"
        )
    given = "none" if found is None else f"{found!r:.40}"
    raise InvalidInputError(f"{place}: expected `format` to be {known}, found {given}")
