"""What a `profile.json` must hold for the reports to rely on it (docs/how-to/profile.md)."""

from __future__ import annotations

import json
import re
import sys
from pathlib import Path
from typing import Any

from piton.errors import InvalidInputError
from piton.support.reading import MIB, read_text
from piton.support.schema import (
    COUNT,
    FLAG,
    INTEGER,
    POSITIVE,
    REAL,
    SOME,
    TEXT,
    OrNull,
    Rule,
    check,
    check_stored,
    one_of,
)

FORMAT = 1
_MOST_BYTES = 1024 * MIB

_SHARE = Rule("a share", lambda x: REAL.holds(x) and abs(x) < 2)
_RATE = Rule("a rate", lambda x: type(x) in (int, float) and 0 <= x <= sys.float_info.max)
_PLACE = {"line": INTEGER, "file?": TEXT}
_ORIGIN = {
    "module": TEXT,
    "module_type": OrNull(TEXT),
    "file": OrNull(TEXT),
    "line": OrNull(INTEGER),
    "ops": [TEXT],
    "backward": FLAG,
}
_LAUNCH = {
    **dict.fromkeys(["kernel", "file", "basis", "l2"], TEXT),
    "line": INTEGER,
    "kind": one_of("vector", "cube", "mix"),
    "grid": (COUNT, COUNT, COUNT),
    "cores": SOME,
    "args": [{"name": TEXT, "dtype": TEXT, "shape": [COUNT]}],
    "constants": {},
    "options": {},
    "cycles": SOME,
    "duration_us": POSITIVE,
    "uncalibrated": [TEXT],
    "bytes": dict.fromkeys(["gm_read", "gm_write", "workspace", str], REAL),
    "traffic": dict.fromkeys(["hbm_read", "hbm_write", str], REAL),
    "flops": dict.fromkeys(["cube", "vector"], REAL),
    "memory": {str: REAL},
    "pipes": {str: {"busy": _SHARE, "waits": {str: REAL}}},
    "findings": [{"id": TEXT, "file": TEXT, "line": INTEGER, "message": TEXT}],
    "autotune_trial": FLAG,
    "origin?": OrNull(_ORIGIN),
    "chip?": TEXT,
    "blocks?": COUNT,
    "block_cycles?": COUNT,
    "inputs?": [TEXT],
    "outputs?": [TEXT],
    "l2_hit_rate?": OrNull(REAL),
    "critical_path?": [{"pipe": OrNull(TEXT), "activity": TEXT, "cycles": REAL}],
    "stalls?": [{}],
}
_CORE = {
    "kind": TEXT,
    **dict.fromkeys(["core", "instance", "programs"], COUNT),
    **dict.fromkeys(["start", "end"], REAL),
    "cycles": POSITIVE,
    **{name: {str: REAL} for name in ("busy", "instructions", "scalar_waits", "paths")},
}
_TIMELINE = {
    "labels": [{**_PLACE, "name?": TEXT, "waits_for?": TEXT}],
    "lanes": [{"core": TEXT, "pipe": TEXT, "spans": [(REAL, REAL, COUNT)]}],
    "flags": [(COUNT, REAL, COUNT, REAL)],
}
_LIMITS_OF_DETAILS = {"clock_mhz": POSITIVE, "route_bytes_per_cycle": {str: _RATE}}
_PROFILE = {
    "chip": TEXT,
    "launches": [_LAUNCH],
    "not_modelled": [{"op": TEXT, "calls": COUNT}],
    "exit_status?": INTEGER,
    "outputs_not_computed?": OrNull(COUNT),
    "incomplete?": OrNull(TEXT),
    "op_level?": FLAG,
    "limits?": {"ai_cores?": SOME, "vector_cores?": SOME},
    "details?": [{"launch": COUNT, "lines": [_PLACE], "cores": [_CORE], "timeline": _TIMELINE}],
    "sources?": {str: {str: TEXT}},
}


def read_profile(path: Path) -> dict[str, Any]:
    text = read_text(path, _MOST_BYTES)
    try:
        saved: dict[str, Any] = json.loads(text)
        check_stored(path, saved, FORMAT, _PROFILE)
        _check_references(saved)
    except InvalidInputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"{path} is not a profile: {error}") from None
    return saved


def _check_references(saved: dict[str, Any]) -> None:
    for at, detail in enumerate(saved.get("details", [])):
        check({"limits": saved.get("limits")}, {"limits": _LIMITS_OF_DETAILS})
        labels, lanes, flags = (detail["timeline"][key] for key in ("labels", "lanes", "flags"))
        if not (
            detail["launch"] < len(saved["launches"])
            and all("name" in label or "waits_for" in label for label in labels)
            and all(label < len(labels) for lane in lanes for *_, label in lane["spans"])
            and all(max(flag[0], flag[2]) < len(lanes) for flag in flags)
            and all(path.count("->") == 1 for core in detail["cores"] for path in core["paths"])
        ):
            raise ValueError(f"details[{at}] refers to something that the file lacks")
    for file, lines in saved.get("sources", {}).items():
        if not all(re.fullmatch("0|[1-9][0-9]{0,9}", number) for number in lines):
            raise ValueError(f"the sources of {file} are not by line number")
