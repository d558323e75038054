"""The figures that one chip file gives, without those of any file that it extends."""

from __future__ import annotations

import dataclasses
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from piton.errors import InvalidInputError
from piton.support.reading import MIB, read_text
from piton.support.stored import check_format

FORMAT = 1
BASES = ("documented", "measured", "inferred", "fitted", "vendor-model", "assumed")
HEADER = ("format", "name", "extends", "borrows", "about")
_MOST_BYTES = MIB
_MOST_DOTS = 100  # in a line: tomllib's memory grows with the square of a key's parts


@dataclasses.dataclass(frozen=True)
class Figure:
    value: float | str
    basis: str
    source: str


def read_figures(path: Path) -> tuple[dict[str, str], dict[str, Figure]]:
    """The file's `HEADER` fields, and its figures by their dotted names."""
    text = read_text(path, _MOST_BYTES)
    for number, line in enumerate(text.split("\n"), 1):
        if line.partition("#")[0].count(".") > _MOST_DOTS:
            raise InvalidInputError(f"{path}:{number}: a line has at most {_MOST_DOTS} dots")
    try:
        table = tomllib.loads(text)
        header = {key: table.pop(key) for key in HEADER if key in table}
        if "format" not in header:
            raise InvalidInputError(f"{path}: expected `format = {FORMAT}`, in lower case")
        check_format(path, header["format"], FORMAT)
        figures = dict(_flatten(path, table, "", "assumed", path.name))
        return {key: str(value) for key, value in header.items()}, figures
    except InvalidInputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"{path}: not valid TOML: {error}") from None


def _flatten(
    path: Path, table: dict[str, Any], prefix: str, basis: str, source: str
) -> Iterator[tuple[str, Figure]]:
    """`basis` and `source` hold for all in their table, unless an inner table has its own."""
    basis = str(table.get("basis", basis)).strip().lower()
    source = str(table.get("source", source))
    if basis not in BASES:
        raise InvalidInputError(f"{path}: {prefix}basis must be one of {', '.join(BASES)}")
    for key, value in table.items():
        name = prefix.removesuffix(".") if key == "value" else prefix + key
        if key in ("basis", "source"):
            continue
        if isinstance(value, dict):
            yield from _flatten(path, value, f"{name}.", basis, source)
        elif isinstance(value, str):
            yield name, Figure(value, basis, source)
        elif type(value) in (int, float) and 0 <= value <= sys.float_info.max:
            yield name, Figure(float(value), basis, source)
        else:
            raise InvalidInputError(f"{path}: {name} must be text or a number that is not negative")
