"""CSV in which users' text stays text."""

from __future__ import annotations

import csv
import io
import itertools
from collections.abc import Iterable
from typing import Any

from piton.units import printable

_FORMULA_STARTS = tuple("=+-@")  # to a spreadsheet


def as_csv(columns: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    lines = (map(_guarded, row) for row in itertools.chain([columns], rows))
    csv.writer(text, lineterminator="\n").writerows(lines)
    return text.getvalue()


def _guarded(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    return "'" * cell.lstrip().startswith(_FORMULA_STARTS) + printable(cell)
