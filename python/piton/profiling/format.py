"""Reads and writes `profile.json` (docs/reference/formats.md)."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Any

import msgspec

from piton.errors import InvalidInputError
from piton.profiling.rows import Detail, HostOpCount, Launch, Limits
from piton.support.reading import MIB, read_text
from piton.support.stored import Count, Integer, parse_versioned_json, validate

FORMAT = 1
NOTICE = "All times are simulated. None was measured on a chip, and host time is not included."
_MAX_BYTES = 1024 * MIB

_LineNumber = Annotated[str, msgspec.Meta(pattern=r"\A(0|[1-9][0-9]{0,9})\Z")]


class ProfileFile(msgspec.Struct, kw_only=True):
    """The top level of `profile.json`. `ProfileData` documents the fields."""

    format: int
    chip: str
    notice: str = NOTICE
    exit_status: Integer = 0
    incomplete: str | None = None
    outputs_not_computed: Count | None = None
    op_level: bool = False
    limits: Limits | None = None  # the file has `{}` for None
    launches: list[Launch]
    not_modelled: list[HostOpCount]
    details: list[Detail] = []
    sources: dict[str, dict[_LineNumber, str]] = {}

    def to_dict(self) -> dict[str, Any]:
        document: dict[str, Any] = msgspec.to_builtins(self)
        document["limits"] = document["limits"] or {}
        return document

    def to_json(self) -> str:
        """Puts each row on a line of its own, so that a long profile is easy to search and diff."""
        dump = json.JSONEncoder(allow_nan=False, separators=(",", ":"), check_circular=False).encode

        def lay_out(value: Any) -> str:
            if isinstance(value, list) and value:
                return "[\n" + ",\n".join(dump(msgspec.to_builtins(row)) for row in value) + "\n]"
            return dump(msgspec.to_builtins(value))

        fields: dict[str, Any] = msgspec.structs.asdict(self) | {"limits": self.limits or {}}
        lines = (f'"{name}": {lay_out(value)}' for name, value in fields.items())
        return "{" + ",\n".join(lines) + "}\n"


def read_profile(path: Path) -> ProfileFile:
    text = read_text(path, _MAX_BYTES)
    try:
        document = parse_versioned_json(path, text, FORMAT)
        if isinstance(document, dict) and document.get("limits") == {}:
            del document["limits"]
        saved = validate(document, ProfileFile)
        for index, detail in enumerate(saved.details):
            if saved.limits is None or not _references_are_valid(detail, len(saved.launches)):
                raise ValueError(f"details[{index}] refers to something that the file lacks")
    except InvalidInputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"{path} is not a profile: {error}") from None
    return saved


def _references_are_valid(detail: Detail, launches: int) -> bool:
    labels, lanes = detail.timeline.labels, detail.timeline.lanes
    return (
        detail.launch < launches
        and all(label.name is not None or label.waits_for is not None for label in labels)
        and all(span.label < len(labels) for lane in lanes for span in lane.spans)
        and all(max(flag.from_lane, flag.to_lane) < len(lanes) for flag in detail.timeline.flags)
        and all(path.count("->") == 1 for core in detail.cores for path in core.paths)
    )
