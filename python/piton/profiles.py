"""A profile: the simulated launches of a run, as `profile.json` holds them (docs/profile.md)."""

from __future__ import annotations

import copy
import dataclasses
import json
import math
import os
import typing
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from piton.errors import InvalidInputError

FORMAT = 1
NOTICE = "All times are simulated. None was measured on a chip, and host time is not included."
TIMELINE_EVENTS = 6000  # of each core, by default

Row = dict[str, Any]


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


@dataclasses.dataclass(repr=False)
class Profile:
    """The launches in the order that they ran, and the PyTorch ops that have no time."""

    chip: str
    launches: list[Launch] = dataclasses.field(default_factory=list)
    host_ops: Counter[str] = dataclasses.field(default_factory=Counter)
    limits: dict[str, Any] = dataclasses.field(default_factory=dict)  # the chip's
    details: dict[int, Row] = dataclasses.field(default_factory=dict)  # of some launches, by index
    sources: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)  # by file and line
    is_op_level: bool = False  # the user chose kernels, so msprof's files for each core are wanted
    exit_status: int = 0  # of the script
    outputs_not_computed: int | None = None  # so many launches, if only times were asked for

    @property
    def not_modelled(self) -> list[Row]:
        return [{"op": op, "calls": calls} for op, calls in self.host_ops.most_common()]

    @property
    def caution(self) -> str | None:
        if self.limits.get("has_measured_costs", True):
            return None
        return (
            f"No cost of the {self.chip} is backed by a measurement: compare kernels by these "
            "times, but do not quote them."
        )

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
        return {
            "format": FORMAT,
            "chip": self.chip,
            "notice": NOTICE,
            "exit_status": self.exit_status,
            "outputs_not_computed": self.outputs_not_computed,
            "op_level": self.is_op_level,
            "limits": self.limits,
            "launches": [vars(launch) for launch in self.launches],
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
        file = Path(path) / "profile.json" if Path(path).is_dir() else Path(path)
        try:
            return _from_dict(json.loads(file.read_bytes()))
        except OSError as error:
            raise InvalidInputError(f"{file}: {error.strerror}") from None
        except KeyError as error:
            raise InvalidInputError(f"{file} is not a profile: it lacks {error}") from None
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            raise InvalidInputError(f"{file} is not a profile: {error}") from None

    def __repr__(self) -> str:
        total = math.fsum(launch.duration_us for launch in self.counted)
        return f"<Profile: {len(self.counted)} launches, {total:.2f} us simulated on {self.chip}>"

    def _repr_html_(self) -> str:
        from piton.report.page import as_frame

        return as_frame(self)


def _plain_type(hint: Any) -> Any:
    """`list[int] | None` becomes `(list, NoneType)`; a float may be written as an int."""
    origin = typing.get_origin(hint)
    if origin in (list, dict):
        return origin
    if origin is not None:
        return tuple(map(_plain_type, typing.get_args(hint)))
    return (int, float) if hint is float else hint


def _from_dict(saved: Any) -> Profile:
    if not isinstance(saved, dict):
        raise ValueError("it is not a JSON object")
    if saved["format"] != FORMAT:
        raise ValueError(f"its format is {saved['format']!r}, and this Piton reads {FORMAT}")
    types = {name: _plain_type(hint) for name, hint in typing.get_type_hints(Launch).items()}
    return Profile(
        str(saved["chip"]),
        [_launch_from(fields, types, at) for at, fields in enumerate(saved["launches"])],
        Counter({str(each["op"]): int(each["calls"]) for each in saved["not_modelled"]}),
        dict(saved.get("limits", {})),
        {dict.pop(detail, "launch"): detail for detail in saved.get("details", [])},
        dict(saved.get("sources", {})),
        bool(saved.get("op_level")),
        int(saved.get("exit_status", 0)),
        saved.get("outputs_not_computed"),
    )


_ALWAYS_THERE = [
    field.name
    for field in dataclasses.fields(Launch)
    if field.default is field.default_factory is dataclasses.MISSING
]


def _require(keys: Iterable[str], table: Any, index: int) -> None:
    for key in keys:
        if key not in table:
            raise ValueError(f"launch {index} lacks {key!r}")


def _launch_from(fields: Any, types: dict[str, Any], index: int) -> Launch:
    known = {name: fields[name] for name in types if name in fields}
    for name, value in known.items():
        if not isinstance(value, types[name]):
            raise ValueError(f"launch {index} has {name} = {value!r:.40}, of the wrong type")
    _require(_ALWAYS_THERE, known, index)
    launch = Launch(**known)
    if not (0 < launch.duration_us < math.inf and launch.cycles > 0):
        raise ValueError(
            f"launch {index} has duration_us = {launch.duration_us}, in {launch.cycles} cycles"
        )
    _require(("gm_read", "gm_write", "workspace"), launch.bytes, index)
    for keys, rows in (
        (("name", "dtype", "shape"), launch.args),
        (("busy", "waits"), launch.pipes.values()),
        (("id", "file", "line", "message"), launch.findings),
        (("hbm_read", "hbm_write"), [launch.traffic]),
        (
            ("module", "module_type", "file", "line", "ops", "backward"),
            filter(None, [launch.origin]),
        ),
    ):
        for row in rows:
            _require(keys, row, index)
    counts = [*launch.bytes.values(), *launch.memory.values(), *launch.grid]
    if not all(
        isinstance(n, int | float) for n in counts + [p["busy"] for p in launch.pipes.values()]
    ):
        raise ValueError(f"launch {index} has text where a number belongs")
    return launch
