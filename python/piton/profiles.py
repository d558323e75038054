"""A profile: the simulated launches of a run, as `profile.json` holds them (docs/profile.md)."""

from __future__ import annotations

import dataclasses
import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from piton.errors import InvalidInputError
from piton.files import write_whole

FORMAT = 1
NOTICE = "All times are simulated. None was measured on a chip, and host time is not included."


@dataclasses.dataclass(frozen=True, eq=False)
class Launch(Mapping[str, Any]):
    """One launch. Its fields read as attributes or as keys, under their names in the JSON."""

    kernel: str
    file: str
    line: int
    kind: str
    grid: list[int]
    cores: int
    args: list[dict[str, Any]]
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
    findings: list[dict[str, Any]]
    l2: str
    autotune_trial: bool
    origin: dict[str, Any] | None = None  # where in a model torch.compile found this work

    def __getitem__(self, field: str) -> Any:
        return vars(self)[field]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))


@dataclasses.dataclass
class Profile:
    """The launches in the order that they ran, and the PyTorch ops that have no time."""

    chip: str
    launches: list[Launch] = dataclasses.field(default_factory=list)
    host_ops: Counter[str] = dataclasses.field(default_factory=Counter)

    @property
    def not_modelled(self) -> list[dict[str, Any]]:
        return [{"op": op, "calls": calls} for op, calls in self.host_ops.most_common()]

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "chip": self.chip,
            "notice": NOTICE,
            "launches": [dataclasses.asdict(launch) for launch in self.launches],
            "not_modelled": self.not_modelled,
        }

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Profile:
        """Reads a saved profile, given its directory or its `profile.json`."""
        file = Path(path) / "profile.json" if Path(path).is_dir() else Path(path)
        try:
            saved = json.loads(file.read_bytes())
            if saved["format"] != FORMAT:
                raise InvalidInputError(f"{file}: format {saved['format']!r} is not {FORMAT}")
            known = [field.name for field in dataclasses.fields(Launch)]
            return cls(
                saved["chip"],
                [Launch(**{n: each[n] for n in known if n in each}) for each in saved["launches"]],
                Counter({each["op"]: each["calls"] for each in saved["not_modelled"]}),
            )
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InvalidInputError(f"{file} is not a profile: {error!r}") from None

    def save(self, directory: str | os.PathLike[str]) -> Path:
        """Writes `profile.json` into the directory, and returns its path."""
        path = Path(directory) / "profile.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        # A line for each launch keeps a long profile quick to write, to search and to compare.
        head = json.dumps({**Profile(self.chip, [], self.host_ops).to_dict(), "launches": "@"})
        lines = ",\n".join(json.dumps(vars(launch), allow_nan=False) for launch in self.launches)
        write_whole(path, head.replace('"launches": "@"', f'"launches": [\n{lines}\n]', 1) + "\n")
        return path
