"""The public measurements that ship with Piton. docs/internals/accuracy.md explains the columns."""

from __future__ import annotations

import dataclasses
import importlib
from pathlib import Path
from typing import TYPE_CHECKING

from piton.errors import InvalidInputError
from piton.support.reading import check_format
from piton.validation.tables import NO_VALUE, Row, Table, to_number

if TYPE_CHECKING:
    from piton.validation.kernels import Call

FORMAT = 1
TIME = "time_us"
_FOLDER = Path(__file__).parent
RESULTS = _FOLDER / "results.csv"
_USES = ("score", "rank", "fit", "dropped")
_SHORTEST_US, _LONGEST_US = 1e-9, 1e15
_L2_STATES = ("cold", "empty", "loop")


@dataclasses.dataclass(frozen=True)
class Workload:
    """A function of `kernels/` and its arguments, such as `norms.softmax m=64 n=2048`."""

    text: str

    def calls(self) -> list[Call]:
        try:
            path, *words = self.text.lower().split()
            module, name = path.split(".")
            function = getattr(importlib.import_module(f"piton.validation.kernels.{module}"), name)
            arguments = (word.split("=") for word in words)
            calls: list[Call] = function(**{k: int(v) if v.isdigit() else v for k, v in arguments})
        except (ValueError, TypeError, ImportError, AttributeError, ZeroDivisionError) as error:
            raise InvalidInputError(f"cannot build the workload {self.text!r}: {error}") from None
        return calls


@dataclasses.dataclass(frozen=True)
class Measurement:
    id: str
    family: str
    chip: str
    time_us: float
    ratios: dict[str, float]  # by pipe, under the names of a profile
    use: str = "score"  # or only to `fit`, only to `rank`, or `dropped`
    l2: str = "cold"  # or `empty`, or `loop` for what the same launches left
    candidates: tuple[Workload, ...] = ()  # an autotuner measured the fastest of them
    pair: str = ""
    note: str = ""
    source: str = ""
    where: str = dataclasses.field(default="", compare=False)  # its file and line


@dataclasses.dataclass(frozen=True)
class Verdict:
    """Whether a real compiler accepted a workload."""

    id: str
    chip: str
    workload: Workload
    fits: bool


def _measurement(row: Row) -> Measurement:
    if (version := row.text("format")).isdecimal() and len(version) < 10:
        check_format(row.where, int(version), FORMAT)
    time_us = row.number(TIME)
    use, l2 = row.text("use").lower() or "score", row.text("l2").lower() or "cold"
    for column, is_right, wanted in (
        ("chip", row.text("chip"), "a chip's name or file"),
        (TIME, time_us and _SHORTEST_US <= time_us <= _LONGEST_US, "a time above 0"),
        ("use", use in _USES, f"one of {', '.join(_USES)}"),
        ("l2", l2 in _L2_STATES, f"one of {', '.join(_L2_STATES)}"),
    ):
        if not is_right:
            raise InvalidInputError(
                f"{row.where}: {column} must be {wanted}, not {row.text(column)!r:.60}"
            )
    ratios = (word.partition("=") for word in row.text("ratios").lower().split())
    return Measurement(
        id=row.text("id") or row.where,
        family=row.text("family") or "other",
        chip=row.text("chip"),
        time_us=time_us or 0,
        ratios={
            pipe: to_number(share, pipe, row.where)
            for pipe, _, share in ratios
            if share.upper() not in NO_VALUE
        },
        use=use,
        l2=l2,
        candidates=tuple(
            Workload(" ".join(f"{row.text('workload')} {tuned}".split()))
            for tuned in row.text("tuned").split("|")
        ),
        pair=row.text("pair"),
        note=row.text("note"),
        source=row.text("source"),
        where=row.where,
    )


def times(source: Path | Table = _FOLDER / "times.csv") -> list[Measurement]:
    table = source if isinstance(source, Table) else Table(source, TIME)
    table.require("chip")
    return [_measurement(row) for row in table.rows]


def verdicts() -> list[Verdict]:
    return [
        Verdict(r.text("id"), r.text("chip"), Workload(r.text("workload")), r.text("fits") == "yes")
        for r in Table(_FOLDER / "verdicts.csv", "fits").rows
    ]
