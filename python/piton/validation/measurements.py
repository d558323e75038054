"""The public measurements that ship with Piton. docs/accuracy.md explains the columns."""

from __future__ import annotations

import dataclasses
import importlib
from pathlib import Path
from typing import TYPE_CHECKING

from piton.errors import InvalidInputError
from piton.validation.tables import Row, read_table

if TYPE_CHECKING:
    from piton.validation.kernels import Call

_FOLDER = Path(__file__).parent
RESULTS = _FOLDER / "results.csv"
_USES = ("score", "rank", "fit", "dropped")
_L2_STATES = ("cold", "empty", "loop")


@dataclasses.dataclass(frozen=True)
class Workload:
    """A function of `kernels/` and its arguments, such as `norms.softmax m=64 n=2048`."""

    text: str

    def calls(self) -> list[Call]:
        try:
            path, *words = self.text.split()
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


@dataclasses.dataclass(frozen=True)
class Verdict:
    """Whether a real compiler accepted a workload."""

    id: str
    chip: str
    workload: Workload
    fits: bool


def _measurement(row: Row) -> Measurement:
    time_us = row.number("time_us")
    use, l2 = row.get("use") or "score", row.get("l2") or "cold"
    if not time_us or not row.get("chip") or use not in _USES or l2 not in _L2_STATES:
        raise InvalidInputError(
            f"{row.where}: a measurement needs a chip and a time_us above 0; use is one of "
            f"{', '.join(_USES)}, and l2 one of {', '.join(_L2_STATES)}"
        )
    ratios = Row(word.partition("=")[::2] for word in row.get("ratios", "").split())
    ratios.where = row.where
    return Measurement(
        id=row.get("id") or row.where,
        family=row.get("family") or "other",
        chip=row["chip"],
        time_us=time_us,
        ratios={pipe: ratios.number(pipe) or 0 for pipe in ratios},
        use=use,
        l2=l2,
        candidates=tuple(
            Workload(f"{row.get('workload', '')} {tuned.strip()}".strip())
            for tuned in row.get("tuned", "").split("|")
        ),
        pair=row.get("pair", ""),
        note=row.get("note", ""),
        source=row.get("source", ""),
    )


def times(path: Path = _FOLDER / "times.csv") -> list[Measurement]:
    return [_measurement(row) for row in read_table(path)]


def verdicts() -> list[Verdict]:
    return [
        Verdict(row["id"], row["chip"], Workload(row["workload"]), row["fits"] == "yes")
        for row in read_table(_FOLDER / "verdicts.csv")
    ]
