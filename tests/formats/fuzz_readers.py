"""Fuzzes the Python readers: `python tests/formats/fuzz_readers.py READER -max_total_time=60`.

That needs `pip install atheris`, and takes libFuzzer's flags. Each reader is followed by the code
that relies on it. Any exception but a `piton.Error` is a fault, as is a hang or a huge allocation.
"""

import contextlib
import io
import json
import random
import re
import sys
import tempfile
import zipfile
from pathlib import Path

from rich.console import Console

import piton
from piton.capture import Capture, formulas
from piton.cli.space import parse_space
from piton.profiling.details import limits_of
from piton.report import diff, msprof, msprof_op, page, summary, trace
from piton.target import load_target
from piton.validation import board, measurements, plot, scoring
from piton.validation.tables import Table

STORED = Path(__file__).parents[1] / "stored"
PROFILE = piton.Profile.load(STORED)
SEARCH = json.loads((STORED / "journal.jsonl").read_text().partition("\n")[0])["search"]
_TOKENS = re.compile(rb'"[^"\n]*"|[\w.+-]+'), re.compile(rb"\[[^][]*\]|\{[^{}]*\}")
_ODD = [
    *b"0 -1 0.5 1e-320 1e308 1e999 NaN nan null true [] {} [[]] [0]".split(),
    *rb'"" "x" "\ud800" "\u0000"'.split(),
    *(b"9" * 19, b"9" * 400, b"9" * 5000, b"[" * 2000, b"-" * 1500, b"a." * 3000, b"\xff", b"\0"),
    *(b"", b",", b";", b"\n", b"\r", b'"', b"=", "²".encode(), b'"%s"' % (b"x" * 5000)),
]


def read_chip(path):
    limits_of(load_target(path).chip)


def read_profile(path):
    profile = piton.Profile.load(path)
    console = Console(file=io.StringIO())
    summary.print_summary(profile, console)
    diff.print_diff(PROFILE, profile, console)
    for render in (page.to_page, trace.to_trace, msprof.op_summary, msprof.op_statistic):
        render(profile)
    for index in profile.details:
        msprof_op.op_level(profile, index)
    profile.to_json()
    board.match(Table(STORED / "op_summary.csv", *board.DURATIONS), profile)


def score(results):
    if results:
        scoring.errors(results), scoring.rankings(results), plot.scatter(results)


def read_times(path):
    score([scoring.Result(row, 1) for row in measurements.times(path)])


def read_op_summary(path):
    score([result for result, _ in board.match(Table(path, *board.DURATIONS), PROFILE)[0]])


def read_journal(path):
    from piton.tune.journal import Journal

    Journal(path, SEARCH)


def read_manifest(path):
    with zipfile.ZipFile(whole := path.with_suffix(".piton"), "w") as archive:
        archive.write(path, "capture.json")
        for index in range(2):
            archive.writestr(f"storages/{index}", bytes(800))
    Capture.load(whole)


def read_formula(path):
    for part in formulas.split(path.read_text("utf-8", "surrogateescape")):
        formulas.names_in(part)
        formulas.evaluate(part, {"n": 1000, "BLOCK": 64, "x": {}})


def read_space(path):
    json.dumps(parse_space(path.read_text("utf-8", "surrogateescape").split("\n")), allow_nan=False)


def _stored(name):
    return (STORED / name).read_bytes()


READERS = {
    "chip": (read_chip, _stored("chip.toml")),
    "whole-chip": (
        read_chip,
        "\n".join(
            ["format = 1"]
            + [
                f"{key} = {json.dumps(f.value)}"
                for key, f in load_target("910B3").chip.parameters.items()
            ]
        ).encode(),
    ),
    "profile": (read_profile, _stored("profile.json")),
    "times": (read_times, _stored("times.csv")),
    "op-summary": (read_op_summary, _stored("op_summary.csv")),
    "journal": (read_journal, _stored("journal.jsonl")),
    "capture": (Capture.load, _stored("scale.piton")),
    "manifest": (read_manifest, zipfile.Path(STORED / "scale.piton", "capture.json").read_bytes()),
    "formula": (read_formula, b"cdiv(n, BLOCK) * -2, max(n % 3, 1) == next_power_of_2(n // 7)"),
    "space": (read_space, b"BLOCK=64,0x80,1.5\nmode=[no-l0c, 'a,b', true]"),
}


def mutated(data, seed):
    """Replaces a value with an odd one or with another of the file's, which keeps its syntax."""
    draw = random.Random(seed)
    if not (tokens := [found for pattern in _TOKENS for found in pattern.finditer(data)]):
        return draw.choice(_ODD)
    token, other = draw.choice(tokens), draw.choice(tokens)[0]
    return data[: token.start()] + draw.choice([*_ODD, *[other] * 8]) + data[token.end() :]


def attempt(name, data, folder):
    """Returns whether the reader accepted the data."""
    (path := folder / "input").write_bytes(data)
    with contextlib.suppress(piton.Error):
        READERS[name][0](path)
        return True
    return False


def main(name, *flags):
    import atheris

    for module in [each for key, each in sys.modules.items() if key.startswith("piton.")]:
        for owner in [module, *(each for each in vars(module).values() if isinstance(each, type))]:
            for function in vars(owner).values():
                if getattr(function, "__globals__", None) is vars(module):
                    atheris.instrument_func(function)

    def mutate(data, most, seed):
        return (mutated(data, seed) if seed % 4 else atheris.Mutate(data, most))[:most]

    with tempfile.TemporaryDirectory() as folder:
        (corpus := Path(folder, "corpus")).mkdir()
        (corpus / "seed").write_bytes(READERS[name][1])
        limits = ["-max_len=32768", "-len_control=0", "-timeout=10", "-rss_limit_mb=1500"]
        words = [sys.argv[0], str(corpus), *limits, *flags]
        atheris.Setup(words, lambda data: attempt(name, data, Path(folder)), custom_mutator=mutate)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
