"""Reads CSV files as msprof and spreadsheets save them (docs/reference/formats.md)."""

from __future__ import annotations

import csv
import dataclasses
import functools
import io
import itertools
import math
import re
import unicodedata
from collections import Counter
from pathlib import Path

from piton.errors import InvalidInputError
from piton.support.reading import MIB, read_text

EMPTY_CELLS = ("", "N/A", "NA", "#N/A")
_MAX_BYTES = 256 * MIB
_MAX_HEADER_LINE = 50
_DELIMITERS = ",;\t"
_LOOKS_LIKE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


@functools.lru_cache(maxsize=1024)
def _column_key(name: str) -> str:
    """Normalises a column's name, so that `Task Duration(us)` equals `task_duration (µs)`."""
    name = unicodedata.normalize("NFKC", name).casefold().replace("\N{GREEK SMALL LETTER MU}", "u")
    return re.sub(r"[\W_]", "", name)


def parse_number(text: str, column: str, where: str, decimal_mark: str = ".") -> float:
    """Parses a finite number that is not negative. An error names `column` and `where`."""
    try:
        value = float(text.replace(decimal_mark, "."))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise InvalidInputError(f"{where}: {column} is not a plain number: {text!r:.60}")
    return value


class Table:
    """A CSV file. Its header is the first row that has one of `key_columns`, under any title."""

    def __init__(self, path: Path, *key_columns: str) -> None:
        self.path = path
        self.rows: list[Row] = []
        self._mixes_marks: dict[str, bool] = {}
        # Notes and titles may be in any encoding, since every cell that affects a result is ASCII.
        text = read_text(path, _MAX_BYTES, errors="backslashreplace")
        try:
            self._header_line, delimiter = _find_header(path, text, key_columns)
        except csv.Error as error:
            raise InvalidInputError(f"{path}: {error}. It must be CSV") from None
        # Spreadsheets that separate cells with semicolons write numbers with a decimal comma.
        self.decimal_mark = "," if delimiter == ";" else "."

        lines = itertools.islice(io.StringIO(text), self._header_line - 1, None)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        line = self._header_line
        try:
            header = next(reader)
            keys = [_column_key(name) for name in header]
            self._column_counts = Counter(keys)
            line = self._header_line + reader.line_num
            for cells in reader:
                if "".join(cells[len(header) :]).strip():
                    raise csv.Error(
                        f"the row has {len(cells)} cells, and the header {len(header)}. "
                        f"Put quotes around a cell that holds {delimiter!r}"
                    )
                # Files that were concatenated repeat their header.
                if "".join(cells).strip() and cells != header:
                    self.rows.append(Row(self, line, dict(zip(keys, cells, strict=False))))
                line = self._header_line + reader.line_num
        except csv.Error as error:
            raise InvalidInputError(f"{path}:{line}: {error}") from None
        if not self.rows:
            raise InvalidInputError(f"{path}: the table has no rows")

    def has(self, column: str) -> bool:
        """Tells whether the table has this column, and raises if it has it twice."""
        count = self._column_counts[_column_key(column)]
        if count > 1:
            raise InvalidInputError(f"{self.path}:{self._header_line}: two columns are {column}")
        return count == 1

    def require(self, *alternatives: str) -> None:
        """Raises unless the table has one of these columns."""
        if not any(self.has(column) for column in alternatives):
            raise InvalidInputError(
                f"{self.path}:{self._header_line}: the header lacks {' or '.join(alternatives)}"
            )

    def mixes_points_and_commas(self, column: str) -> bool:
        if column not in self._mixes_marks:
            cells = "".join(row.text(column) for row in self.rows)
            self._mixes_marks[column] = "." in cells and "," in cells
        return self._mixes_marks[column]


def _find_header(path: Path, text: str, key_columns: tuple[str, ...]) -> tuple[int, str]:
    """Returns the number of the header's line, and the delimiter that splits it into columns."""
    keys = {_column_key(name) for name in key_columns}
    for number, line in enumerate(itertools.islice(io.StringIO(text), _MAX_HEADER_LINE), 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if any(_column_key(cell) in keys for cell in cells):
                return number, delimiter
    raise InvalidInputError(
        f"{path}: none of its first {_MAX_HEADER_LINE} lines names a column "
        f"{' or '.join(key_columns)}. It must be CSV, with commas, semicolons or tabs"
    )


@dataclasses.dataclass(frozen=True)
class Row:
    """A row of a table. A column that the table lacks reads as an empty cell."""

    table: Table
    line: int
    cells: dict[str, str]

    @property
    def where(self) -> str:
        return f"{self.table.path}:{self.line}"

    def text(self, column: str) -> str:
        if not self.table.has(column):
            return ""
        return self.cells.get(_column_key(column), "").strip()

    def number(self, column: str) -> float | None:
        text = self.text(column)
        if text.upper() in EMPTY_CELLS:
            return None
        if _LOOKS_LIKE_THOUSANDS.fullmatch(text) and self.table.mixes_points_and_commas(column):
            raise InvalidInputError(
                f"{self.where}: {column} has both points and commas, so {text} could be thousands. "
                "Save it with no thousands separator"
            )
        return parse_number(text, column, self.where, self.table.decimal_mark)
