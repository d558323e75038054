"""Reading the CSV files that users hand us, as msprof or a spreadsheet saves them."""

from __future__ import annotations

import csv
import io
import math
from pathlib import Path

from piton.errors import InvalidInputError


class Row(dict[str, str]):
    """Its keys are the header's names, in lower case."""

    where = ""
    has_decimal_comma = False  # as spreadsheets that separate cells by semicolons write numbers

    def number(self, column: str) -> float | None:
        text = self.get(column, "")
        if text.upper() in ("", "N/A", "NA"):
            return None
        try:
            value = float(text.replace(",", ".") if self.has_decimal_comma else text)
        except ValueError:
            value = math.nan
        if not 0 <= value < math.inf:
            raise InvalidInputError(f"{self.where}: {column} is not a plain number: {text!r}")
        return value


def read_table(path: Path) -> list[Row]:
    data = path.read_bytes()
    is_utf16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    text = data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace").lstrip()
    delimiter = max(",;\t", key=next(iter(text.splitlines()), "").count)
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=delimiter,
        skipinitialspace=True,
    )
    rows = []
    try:
        header = [name.strip().lower() for name in next(reader, [])]
        for cells in reader:
            if any(cell.strip() for cell in cells):
                rows.append(Row(zip(header, map(str.strip, cells), strict=False)))
                rows[-1].where = f"{path}:{reader.line_num}"
                rows[-1].has_decimal_comma = delimiter == ";"
    except csv.Error as error:
        raise InvalidInputError(f"{path}:{reader.line_num}: {error}") from None
    if not rows:
        raise InvalidInputError(f"{path}: the table has no rows")
    return rows
