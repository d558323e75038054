"""This module parses one chip file, without following the file that it extends."""

from __future__ import annotations

import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from piton.errors import InvalidInputError
from piton.support.reading import MIB, read_text
from piton.support.stored import check_format
from piton.target.chip import BASES, Parameter

FORMAT = 1
HEADER = ("format", "name", "extends", "borrows", "about", "toolchain")

# This bounds the parts of a dotted key. The time and memory that tomllib takes grow with their
# square, so a 40 kB key would take gigabytes.
_MOST_DOTS_IN_LINE = 100


def parse(path: Path) -> tuple[dict[str, str], dict[str, Parameter]]:
    """Returns the file's `HEADER` fields, and its parameters by their dotted keys."""
    text = read_text(path, MIB)
    for number, line in enumerate(text.split("\n"), 1):
        if line.partition("#")[0].count(".") > _MOST_DOTS_IN_LINE:
            raise InvalidInputError(
                f"{path}:{number}: a line has at most {_MOST_DOTS_IN_LINE} dots"
            )
    try:
        table = tomllib.loads(text)
        header = {key: table.pop(key) for key in HEADER if key in table}
        if "format" not in header:
            raise InvalidInputError(f"{path}: expected `format = {FORMAT}`, in lower case")
        check_format(path, header["format"], FORMAT)
        parameters = dict(_flatten(path, table, "", "assumed", path.name))
        return {key: str(value) for key, value in header.items()}, parameters
    except InvalidInputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"{path}: not valid TOML: {error}") from None


def _flatten(
    path: Path, table: dict[str, Any], prefix: str, basis: str, source: str
) -> Iterator[tuple[str, Parameter]]:
    """Yields a table's parameters. An inner table inherits the `basis` and `source` around it."""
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
            yield name, Parameter(value, basis, source)
        elif type(value) in (int, float) and 0 <= value <= sys.float_info.max:
            yield name, Parameter(float(value), basis, source)
        else:
            raise InvalidInputError(f"{path}: {name} must be text or a number that is not negative")
