"""Reading the CSV files that users hand us, as msprof or a spreadsheet saves them."""

from __future__ import annotations

import csv
import functools
import io
import itertools
import math
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from piton.errors import InvalidInputError
from piton.support.reading import MIB, read_text

_MOST_BYTES = 256 * MIB
_MOST_LINES_ABOVE = 50  # the header
NO_VALUE = ("", "N/A", "NA", "#N/A")
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")


@functools.lru_cache(maxsize=1024)
def _plain(name: str) -> str:
    """`Task Duration(us)` and `task_duration (µs)` are one column."""
    name = unicodedata.normalize("NFKC", name).casefold().replace("\N{GREEK SMALL LETTER MU}", "u")
    return re.sub(r"[\W_]", "", name)


def to_number(text: str, name: str, where: str, mark: str = ".") -> float:
    """`mark` is the decimal mark."""
    try:
        value = float(text.replace(mark, "."))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise InvalidInputError(f"{where}: {name} is not a plain number: {text!r:.60}")
    return value


class Table:
    """Its header is the first line with one of the `key_columns`; a title may stand above it."""

    def __init__(self, path: Path, *key_columns: str) -> None:
        self.path = path
        # Notes and titles may be in any code page: every cell that decides a result is ASCII.
        text = read_text(path, _MOST_BYTES, errors="backslashreplace")
        lines = io.StringIO(text)
        self._header_line, header, self._delimiter = self._find_header(lines, key_columns)
        self._header = [_plain(name) for name in header]
        self._columns = {name: at for at, name in enumerate(self._header)}
        self._repeated = {name for at, name in enumerate(self._header) if self._columns[name] != at}
        self._marks: dict[str, set[str]] = {}
        self.rows = list(self._rows(lines, header))
        if not self.rows:
            raise InvalidInputError(f"{path}: the table has no rows")

    def _find_header(
        self, lines: Iterator[str], keys: tuple[str, ...]
    ) -> tuple[int, list[str], str]:
        for number, line in enumerate(itertools.islice(lines, _MOST_LINES_ABOVE), 1):
            if len(line) > csv.field_size_limit():
                break
            delimiter = max(",;\t", key=line.count)
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if set(map(_plain, cells)).intersection(map(_plain, keys)):
                return number, cells, delimiter
        raise InvalidInputError(
            f"{self.path}: none of its first {_MOST_LINES_ABOVE} lines names a column "
            f"{' or '.join(keys)}. It must be CSV, with commas, semicolons or tabs"
        )

    def _rows(self, lines: Iterator[str], header: list[str]) -> Iterator[Row]:
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True)
        width, line = len(header), self._header_line + 1
        try:
            for cells in reader:
                if "".join(cells[width:]).strip():
                    raise csv.Error(
                        f"the row has {len(cells)} cells, and the header {width}. "
                        f"Put quotes around a cell that holds {self._delimiter!r}"
                    )
                # Files that were joined repeat their header.
                if "".join(cells).strip() and cells != header:
                    yield Row(self, line, cells)
                line = self._header_line + reader.line_num + 1
        except csv.Error as error:
            raise InvalidInputError(f"{self.path}:{line}: {error}") from None

    def index(self, column: str) -> int | None:
        if _plain(column) in self._repeated:
            raise InvalidInputError(f"{self.path}:{self._header_line}: two columns are {column}")
        return self._columns.get(_plain(column))

    def has(self, column: str) -> bool:
        return self.index(column) is not None

    def require(self, *either: str) -> None:
        if not any(map(self.has, either)):
            raise InvalidInputError(
                f"{self.path}:{self._header_line}: the header lacks {' or '.join(either)}"
            )

    def marks_in(self, column: str) -> set[str]:
        """Which of the point and the comma a column's numbers have."""
        if column not in self._marks:
            self._marks[column] = {c for row in self.rows for c in ".," if c in row.text(column)}
        return self._marks[column]

    @property
    def decimal_mark(self) -> str:
        """Spreadsheets that separate cells by semicolons write numbers with a comma."""
        return "," if self._delimiter == ";" else "."


class Row:
    __slots__ = ("_cells", "_line", "_table")

    def __init__(self, table: Table, line: int, cells: list[str]) -> None:
        self._table, self._line, self._cells = table, line, cells

    @property
    def where(self) -> str:
        return f"{self._table.path}:{self._line}"

    def text(self, column: str) -> str:
        at = self._table.index(column)
        return self._cells[at].strip() if at is not None and at < len(self._cells) else ""

    def number(self, column: str) -> float | None:
        text = self.text(column)
        if text.upper() in NO_VALUE:
            return None
        if _MAYBE_THOUSANDS.fullmatch(text) and len(self._table.marks_in(column)) > 1:
            raise InvalidInputError(
                f"{self.where}: {column} has both points and commas, so {text} could be thousands. "
                "Save it with no thousands separator"
            )
        return to_number(text, column, self.where, self._table.decimal_mark)
