"""Writes CSV in which a spreadsheet cannot take a user's text for a formula."""

from __future__ import annotations

import csv
import io
import itertools
from collections.abc import Iterable
from typing import Any

from piton.units import printable

_FORMULA_STARTS = tuple("=+-@")


def as_csv(columns: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    lines = (map(_escaped, row) for row in itertools.chain([columns], rows))
    csv.writer(text, lineterminator="\n").writerows(lines)
    return text.getvalue()


def _escaped(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    if cell.lstrip().startswith(_FORMULA_STARTS):
        return "'" + printable(cell)
    return printable(cell)
