"""A profile: the simulated launches of a run, as `profile.json` holds them.

See docs/how-to/profile.md.
"""

from __future__ import annotations

import copy
import dataclasses
import json
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from piton.errors import InvalidInputError
from piton.profiling.format import FORMAT, read_profile

NOTICE = "All times are simulated. None was measured on a chip, and host time is not included."
TIMELINE_EVENTS = 6000  # of each core, by default

Row = dict[str, Any]
T = TypeVar("T")


@dataclasses.dataclass(frozen=True, eq=False)
class Launch(Mapping[str, Any]):
    """One launch. Its fields read as attributes or as keys, under their names in the JSON."""

    kernel: str
    file: str
    line: int
    kind: str
    grid: list[int]
    cores: int
    args: list[Row]
    constants: dict[str, Any]
    options: dict[str, Any]
    cycles: int
    duration_us: float
    basis: str
    uncalibrated: list[str]
    bytes: dict[str, int]
    traffic: dict[str, int]
    flops: dict[str, int]
    memory: dict[str, int]
    pipes: dict[str, dict[str, Any]]
    findings: list[Row]
    l2: str
    autotune_trial: bool
    # Older files lack the rest.
    origin: dict[str, Any] | None = None  # where in a model torch.compile found this work
    chip: str = ""
    blocks: int = 0
    block_cycles: int = 0
    inputs: list[str] = dataclasses.field(default_factory=list)
    outputs: list[str] = dataclasses.field(default_factory=list)
    l2_hit_rate: float | None = None
    critical_path: list[Row] = dataclasses.field(default_factory=list)
    stalls: list[Row] = dataclasses.field(default_factory=list, repr=False)

    def __getitem__(self, field: str) -> Any:
        return vars(self)[field]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))


class _Live(Generic[T]):
    """A field of a profile that child processes add to, so it is brought up to date when read."""

    def __init__(self, make: Callable[[Any], T]) -> None:
        self._make = make

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, profile: Profile | None, owner: type) -> T:
        if profile is None:  # `dataclass` asks for the field's default
            return cast(T, ())
        if (before_read := profile.before_read) is not None:
            before_read()
        return cast(T, vars(profile)[self._name])

    def __set__(self, profile: Profile, value: Iterable[Any]) -> None:
        vars(profile)[self._name] = self._make(value)


@dataclasses.dataclass(repr=False)
class Profile:
    """The launches in the order that they ran, and the PyTorch ops that have no time."""

    chip: str
    launches: _Live[list[Launch]] = _Live(list)
    host_ops: _Live[Counter[str]] = _Live(Counter)
    limits: dict[str, Any] = dataclasses.field(default_factory=dict)  # of the first launch's chip
    details: dict[int, Row] = dataclasses.field(default_factory=dict)  # of some launches, by index
    sources: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)  # by file and line
    is_op_level: bool = False  # the user chose kernels, so msprof's files for each core are wanted
    exit_status: int = 0  # of the script
    outputs_not_computed: int | None = None  # so many launches, if only times were asked for
    incomplete: str | None = None  # why launches may be missing
    # While the profile is open, this takes in what child processes have sent.
    before_read: Callable[[], None] | None = dataclasses.field(
        default=None, init=False, compare=False
    )

    def __getstate__(self) -> dict[str, Any]:
        """A copy of an open profile is a snapshot."""
        return vars(self) | {"launches": self.launches, "before_read": None}

    @property
    def not_modelled(self) -> list[Row]:
        return [{"op": op, "calls": calls} for op, calls in self.host_ops.most_common()]

    @property
    def caution(self) -> str | None:
        notes = []
        if self.incomplete:
            notes.append(f"Launches may be missing: {self.incomplete}.")
        chips = list(dict.fromkeys(launch.chip for launch in self.launches))
        if len(chips) > 1:
            notes.append(
                f"The launches ran on several chips. Peaks and sizes are the {chips[0]}'s."
            )
        if not self.limits.get("has_measured_costs", True):
            notes.append(
                f"No cost of the {(chips or [self.chip])[0]} is backed by a measurement: compare "
                "kernels by these times, but do not quote them."
            )
        return " ".join(notes) or None

    @property
    def counted(self) -> list[Launch]:
        """The launches that make up the totals: all but an autotuner's trials."""
        return [launch for launch in self.launches if not launch.autotune_trial]

    @property
    def cycles(self) -> int:
        return sum(launch.cycles for launch in self._some())

    @property
    def duration_us(self) -> float:
        return math.fsum(launch.duration_us for launch in self._some())

    @property
    def bytes(self) -> dict[str, int]:
        """The sums over the launches."""
        launches = self._some()
        return {way: sum(each.bytes[way] for each in launches) for way in launches[0].bytes}

    @property
    def memory(self) -> dict[str, int]:
        """The peaks over the launches."""
        launches = self._some()
        return {name: max(each.memory[name] for each in launches) for name in launches[0].memory}

    def _some(self) -> list[Launch]:
        # A total of zero would pass every test of the form `cycles < limit`.
        if not (launches := self.counted):
            raise InvalidInputError("the profile holds no launch, so it has no totals")
        return launches

    def _fields(self) -> dict[str, Any]:
        launches = [vars(launch) for launch in self.launches]
        return {
            "format": FORMAT,
            "chip": self.chip,
            "notice": NOTICE,
            "exit_status": self.exit_status,
            "incomplete": self.incomplete,
            "outputs_not_computed": self.outputs_not_computed,
            "op_level": self.is_op_level,
            "limits": self.limits,
            "launches": launches,
            "not_modelled": self.not_modelled,
            "details": [{"launch": at, **self.details[at]} for at in sorted(self.details)],
            "sources": self.sources,
        }

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(self._fields())

    def to_json(self) -> str:
        """A line for each launch keeps a long profile easy to search and to compare."""
        dump = json.JSONEncoder(allow_nan=False, separators=(",", ":"), check_circular=False).encode

        def show(value: Any) -> str:
            is_table = isinstance(value, list) and value
            return "[\n" + ",\n".join(map(dump, value)) + "\n]" if is_table else dump(value)

        fields = (f'"{name}": {show(value)}' for name, value in self._fields().items())
        return "{" + ",\n".join(fields) + "}\n"

    def save(self, directory: str | os.PathLike[str]) -> Path:
        """Writes `profile.json`, the report, the trace and the CSV files. Returns the first."""
        from piton.report.files import write_all

        return write_all(self, Path(directory))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Profile:
        """Reads a saved profile, given its directory or its `profile.json`."""
        file = Path(path) / "profile.json" if os.path.isdir(path) else Path(path)
        saved = read_profile(file)
        known = [field.name for field in dataclasses.fields(Launch)]
        rows = ({"chip": saved["chip"], **row} for row in saved["launches"])
        launches = (Launch(**{name: row[name] for name in known if name in row}) for row in rows)
        profile = cls(saved["chip"], launches, is_op_level=saved.get("op_level", False))
        profile.host_ops.update({each["op"]: each["calls"] for each in saved["not_modelled"]})
        profile.limits = saved.get("limits", {})
        profile.details = {detail.pop("launch"): detail for detail in saved.get("details", [])}
        profile.sources = saved.get("sources", {})
        profile.exit_status = saved.get("exit_status", 0)
        profile.incomplete = saved.get("incomplete")
        profile.outputs_not_computed = saved.get("outputs_not_computed")
        return profile

    def __repr__(self) -> str:
        total = math.fsum(launch.duration_us for launch in self.counted)
        launches = f"{len(self.counted)} launch" + "es" * (len(self.counted) != 1)
        return f"<Profile: {launches}, {total:.2f} us simulated on {self.chip}>"

    def _repr_html_(self) -> str:
        from piton.report.page import as_frame

        return as_frame(self)
