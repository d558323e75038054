"""The public measurements that ship with Piton. docs/accuracy.md explains the columns."""

from __future__ import annotations

import csv
import dataclasses
import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from piton.validation.kernels import Call

_FOLDER = Path(__file__).parent
RESULTS = _FOLDER / "results.csv"


@dataclasses.dataclass(frozen=True)
class Workload:
    """A function of `kernels/` and its arguments, such as `norms.softmax m=64 n=2048`."""

    text: str

    def calls(self) -> list[Call]:
        path, *words = self.text.split()
        module, name = path.split(".")
        arguments = {
            key: int(value) if value.isdigit() else value
            for key, value in (word.split("=") for word in words)
        }
        function = getattr(importlib.import_module(f"piton.validation.kernels.{module}"), name)
        calls: list[Call] = function(**arguments)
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
    source: str


def _rows(name: str) -> Iterator[dict[str, str]]:
    with (_FOLDER / name).open(newline="", encoding="utf-8") as file:
        yield from csv.DictReader(file)


def times() -> list[Measurement]:
    return [
        Measurement(
            **{key: row[key] for key in ("id", "family", "chip", "use", "l2")},
            **{key: row[key] for key in ("pair", "note", "source")},
            time_us=float(row["time_us"]),
            ratios={
                pipe: float(share)
                for pipe, share in (word.split("=") for word in row["ratios"].split())
            },
            candidates=tuple(
                Workload(f"{row['workload']} {tuned}".strip()) for tuned in row["tuned"].split("|")
            ),
        )
        for row in _rows("times.csv")
    ]


def verdicts() -> list[Verdict]:
    return [
        Verdict(
            row["id"], row["chip"], Workload(row["workload"]), row["fits"] == "yes", row["source"]
        )
        for row in _rows("verdicts.csv")
    ]
