"""`trace.json`, in the Trace Event Format that Perfetto and chrome://tracing open."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Iterator

from piton.profiling.model import NOTICE, Launch, Profile, Row

_LAUNCHES, _PIPES, _CORES = 1, 2, 3
_MOST_SPANS = 120_000  # over all launches; the costliest get theirs first
# The first event of a trace, bare or not, names a simulated chip.
SIGNATURE = rb'(\{"displayTimeUnit":.*"traceEvents":)?\[\{"ph":"M",[^{]*\{"name":"Simulated '


class _Tracks:
    """Numbers the tracks as they are first used."""

    def __init__(self, chip: str) -> None:
        titles = {_LAUNCHES: "launches", _PIPES: "pipes of the last core to end", _CORES: "cores"}
        self.names = [
            {
                "ph": "M",
                "name": "process_name",
                "pid": pid,
                "args": {"name": f"Simulated {chip}: {title}"},
            }
            for pid, title in titles.items()
        ]
        self._known: dict[tuple[int, str], Row] = {}

    def __call__(self, pid: int, name: str) -> Row:
        if (pid, name) not in self._known:
            track = self._known[pid, name] = {"pid": pid, "tid": len(self._known) + _CORES + 1}
            self.names.append({"ph": "M", "name": "thread_name", **track, "args": {"name": name}})
        return self._known[pid, name]


def _slice(track: Row, name: str, category: str, begin_ns: int, end_ns: int, args: Row) -> Row:
    # Perfetto counts nanoseconds. Ends that were rounded alike keep neighbours from overlapping.
    times = {"ts": begin_ns / 1e3, "dur": (end_ns - begin_ns) / 1e3}
    return {"ph": "X", "name": name, "cat": category, **track, **times, "args": args}


class _Placed:
    """A launch at its place on the trace's clock."""

    def __init__(self, launch: Launch, start_us: float, tracks: _Tracks) -> None:
        self._launch, self._start_us, self._tracks = launch, start_us, tracks

    def _ns(self, cycles: float) -> int:
        launch = self._launch
        return round((self._start_us + min(cycles / launch.cycles, 1) * launch.duration_us) * 1e3)

    def whole(self, index: int) -> Row:
        launch = self._launch
        fields = ("basis", "kind", "grid", "cycles", "duration_us", "uncalibrated", "pipes")
        args = {"launch": index} | {field: launch[field] for field in fields}
        args["findings"] = [finding["id"] for finding in launch.findings]
        track = self._tracks(_LAUNCHES, "launches")
        return _slice(track, launch.kernel, "launch", self._ns(0), self._ns(launch.cycles), args)

    def cores(self, cores: list[Row]) -> Iterator[Row]:
        for core in cores:
            name = f"{core['kind']} {core['core']:02}"
            name += f".{core['instance']}" if core["instance"] else ""
            args = {key: core[key] for key in ("programs", "cycles", "busy")}
            times = self._ns(core["start"]), self._ns(core["end"])
            yield _slice(self._tracks(_CORES, name), self._launch.kernel, "core", *times, args)

    def _label(self, label: Row) -> tuple[str, str, Row]:
        file = os.path.basename(label.get("file", self._launch.file))
        args = {"source": f"{file}:{label['line']}"}
        if "name" in label:
            return label["name"], "busy", args
        args |= {key: label[key] for key in ("reason", "buffer", "cause_line") if key in label}
        return f"wait for {label['waits_for']}", "wait", args

    def pipes(self, timeline: Row, flow_ids: Iterator[int]) -> Iterator[Row]:
        labels = [self._label(label) for label in timeline["labels"]]
        tracks = []
        for lane in timeline["lanes"]:
            pipe = lane["pipe"].partition(".")[2]
            tracks.append(self._tracks(_PIPES, f"{lane['core']}.{pipe}"))
            for begin, end, label in lane["spans"]:
                name, category, args = labels[label]
                begin_ns, end_ns = self._ns(begin), self._ns(end)
                if begin_ns < end_ns:
                    yield _slice(tracks[-1], name, category, begin_ns, end_ns, args)
        for from_lane, set_at, to_lane, seen_at in timeline["flags"]:
            # An arrow's ends lie just inside the work before the flag, and the wait for it.
            flow = {"name": "flag", "cat": "flag", "id": next(flow_ids), "bp": "e"}
            yield {"ph": "s", **flow, **tracks[from_lane], "ts": (self._ns(set_at) - 1) / 1e3}
            yield {"ph": "f", **flow, **tracks[to_lane], "ts": (self._ns(seen_at) - 1) / 1e3}


def _with_pipes(profile: Profile) -> set[int]:
    chosen, spans = set(), 0
    for index in sorted(profile.details, key=lambda at: -profile.launches[at].cycles):
        if spans < _MOST_SPANS:
            chosen.add(index)
        spans += sum(len(lane["spans"]) for lane in profile.details[index]["timeline"]["lanes"])
    return chosen


def to_trace(profile: Profile, *, bare: bool = False) -> str:
    """Launches follow each other with no gap. A `bare` trace is the list of events alone."""
    tracks, flow_ids, with_pipes = _Tracks(profile.chip), itertools.count(1), _with_pipes(profile)
    events: list[Row] = []
    start_us = 0.0
    for index, launch in enumerate(profile.launches):
        if launch.autotune_trial:
            continue
        placed = _Placed(launch, start_us, tracks)
        events.append(placed.whole(index))
        if index in profile.details:
            events += placed.cores(profile.details[index]["cores"])
        if index in with_pipes:
            events += placed.pipes(profile.details[index]["timeline"], flow_ids)
        start_us += launch.duration_us
    about = {"notice": NOTICE, "chip": profile.chip, "not_modelled": profile.not_modelled}
    events = tracks.names + events
    trace = {"displayTimeUnit": "ns", "otherData": about, "traceEvents": events}
    return json.dumps(events if bare else trace, separators=(",", ":"), allow_nan=False) + "\n"
