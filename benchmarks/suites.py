"""Runs a seeded sample of another project's tests under Piton, unmodified, and counts the outcomes.

    python benchmarks/suites.py run SUITE CHECKOUT [--cases 400] [--seed 0] [--seconds 20]
    python benchmarks/suites.py show [--causes]

`run` skips the cases that have a result, so it can be stopped and started again. `suites.toml`
describes the suites. docs/reference/compatibility.md has the method, and what each suite needs.
"""

import argparse
import collections
import fnmatch
import gc
import hashlib
import importlib
import multiprocessing
import os
import re
import resource
import signal
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
import pytest

import piton
import record
from piton import runtime
from suites_plugin import Listed, Lister, Result, Runner, seed_everything

T = TypeVar("T")

BENCHMARKS = Path(__file__).resolve().parent
COLUMNS = ("pass", "fail", "own fault", "does not apply", "internals", "too large")
# No test may ask a server for anything.
OFFLINE = {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}


class Cause(msgspec.Struct, forbid_unknown_fields=True):
    """Explains the failures of some cases. `suites.toml` says what each field means."""

    verdict: Literal["fail", "own fault", "does not apply", "internals"]
    reason: str
    cases: tuple[str, ...] = ("*",)
    error: str | None = None

    def covers(self, name: str) -> bool:
        return any(fnmatch.fnmatchcase(name, f"*{glob}*") for glob in self.cases)


class Suite(msgspec.Struct, forbid_unknown_fields=True):
    title: str
    commit: str
    files: list[str]
    cases: int | None = None
    most_size: int | None = None
    paths: list[str] = []
    preload: list[str] = []
    arguments: list[str] = []
    causes: list[Cause] = []

    def is_run(self, name: str) -> bool:
        return not any(cause.error is None and cause.covers(name) for cause in self.causes)

    def judge(self, result: Result) -> tuple[str, str]:
        """Returns the column that a result counts in, and the reason."""
        if result.outcome == "stray store":
            return "own fault", STRAY_STORE
        if result.outcome == "fail":
            for cause in self.causes:
                if cause.covers(result.name) and re.search(cause.error or "", result.error):
                    return cause.verdict, cause.reason
        return result.outcome, ""


class Sample(msgspec.Struct):
    names: list[str]
    collected: int  # without the cases that the suite marks as skipped
    small: int  # those among them that are within the bound on size


STRAY_STORE = "The kernel stores outside its tensor. The case passes with `--allow-stray-stores`."
SUITES = msgspec.toml.decode((BENCHMARKS / "suites.toml").read_text(), type=dict[str, Suite])


def draw(listed: list[Listed], seed: int, count: int | None, most_size: int | None) -> Sample:
    """Takes a case from each test function in turn, so that none outweighs the others.

    A larger `count` only adds cases.
    """

    def lot(case: Listed) -> bytes:
        return hashlib.sha256(f"{seed} {case.name}".encode()).digest()

    wanted = [case for case in listed if not case.is_skipped]
    small = sorted((case for case in wanted if not most_size or case.size <= most_size), key=lot)
    taken, turns = collections.Counter[str](), {}
    for case in small:
        turns[case.name] = taken[case.test]
        taken[case.test] += 1
    return Sample(sorted(turns, key=turns.__getitem__)[:count], len(wanted), len(small))


def append(file: Path, line: msgspec.Struct) -> None:
    with file.open("ab") as out:
        out.write(msgspec.json.encode(line) + b"\n")


def read_lines(file: Path, kind: type[T]) -> list[T]:
    return msgspec.json.Decoder(kind).decode_lines(file.read_bytes()) if file.exists() else []


def read_results(folder: Path) -> dict[str, Result]:
    """Returns the last result of each case."""
    results = read_lines(folder / "results.jsonl", Result)
    return {result.name: result for result in results if result.outcome != "started"}


class Session:
    """Runs pytest on one checkout. Each file gets a process, since tests change global settings."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.suite = options, SUITES[options.suite]
        self.checkout = options.checkout.resolve()
        self.folder = options.results.resolve() / options.suite
        for name in ("cases", "logs", "scratch"):
            (self.folder / name).mkdir(parents=True, exist_ok=True)

    def files(self) -> list[str]:
        found = (file for glob in self.suite.files for file in sorted(self.checkout.glob(glob)))
        return [str(file.relative_to(self.checkout)) for file in found]

    def cases_in(self, file: str) -> list[Listed]:
        listing = self._path("cases", file)
        if not listing.exists():
            unfinished = listing.with_suffix(".part")
            unfinished.write_bytes(b"")
            lister = Lister(self.checkout / file, lambda case: append(unfinished, case))
            if self._pytest(file, lister, "--collect-only") not in (0, 2, 5):
                raise SystemExit(f"pytest cannot start: see {self._path('logs', file)}")
            unfinished.rename(listing)
        return read_lines(listing, Listed)

    def run(self, file: str, names: list[str]) -> None:
        journal = self.folder / "results.jsonl"
        while names:
            before = len(read_lines(journal, Result))
            status = self._pytest(file, Runner(names, self.options.seconds, self.save))
            new = read_lines(journal, Result)[before:]
            if not new:
                raise SystemExit(f"pytest ran no case: see {self._path('logs', file)}")
            if new[-1].outcome == "started":
                outcome = "too large" if status == -signal.SIGXCPU else "fail"
                self.save(Result(new[-1].name, outcome, f"Its process ended with status {status}"))
            names = [name for name in names if name not in {result.name for result in new}]

    def save(self, result: Result) -> None:
        chip = self.options.chip or runtime.current().target.name
        result.settings = f"--chip {chip} --compiler {self.options.compiler}"
        append(self.folder / "results.jsonl", result)

    def _path(self, kind: str, file: str) -> Path:
        return self.folder / kind / f"{file.replace('/', '.')}.txt"

    def _pytest(self, file: str, plugin: object, *more: str) -> int | None:
        def child() -> None:
            memory = int(self.options.memory_gb * 2**30)
            resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            with self._path("logs", file).open("a") as log:
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
            os.chdir(self.folder / "scratch")
            seed_everything()  # Some files draw their cases' parameters.
            arguments = ["-qq", "--tb=short", "--assert=plain", "-p", "no:cacheprovider", *more]
            arguments += [f"--rootdir={self.checkout}", "-o", "addopts=", str(self.checkout / file)]
            arguments += [each.format(self.checkout) for each in self.suite.arguments]
            sys.exit(pytest.main(arguments, plugins=[plugin]))

        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        return process.exitcode


def prepare_imports(paths: list[str], modules: list[str]) -> None:
    os.environ.update(OFFLINE, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    # The modules beside this one would hide packages, such as `kernels` from transformers.
    sys.path[:] = [*paths, *(path for path in sys.path if Path(path).resolve() != BENCHMARKS)]
    for module in modules:
        importlib.import_module(module)


def run(options: argparse.Namespace) -> None:
    session = Session(options)
    suite, files = session.suite, session.files()
    if not files:
        raise SystemExit(f"{options.checkout} has no {suite.files[0]}")
    piton.install(options.chip, compiler=options.compiler)
    paths = [str(session.checkout / path) for path in suite.paths]
    prepare_imports(paths, ["torch._dynamo", *suite.preload])
    gc.freeze()  # Otherwise each file's process would walk, and so copy, all that is imported.

    listed = [case for file in files for case in session.cases_in(file)]
    most_size = suite.most_size if options.most_size is None else options.most_size
    count = (suite.cases if options.cases is None else options.cases) or None
    sample = draw(listed, options.seed, count, most_size)
    (session.folder / "sample.json").write_bytes(msgspec.json.encode(sample))

    results = read_results(session.folder)
    waiting = collections.defaultdict(list)
    for name in sample.names:
        known = results.get(name)
        is_due = not known or (options.again and re.search(options.again, line_of(suite, known)))
        if is_due and suite.is_run(name):
            waiting[Listed(name).file].append(name)
        elif is_due:
            session.save(Result(name, "fail", "It is not run"))
    for file in filter(waiting.__contains__, files):
        session.run(file, waiting[file])
        results = read_results(session.folder)
        print(file, dict(tally(suite, map(results.__getitem__, waiting[file]))), flush=True)
    show(options)


def line_of(suite: Suite, result: Result) -> str:
    verdict, reason = suite.judge(result)
    cause = "explained" if reason else "unexplained"
    return " | ".join([verdict, result.name, result.error, cause, result.settings])


def tally(suite: Suite, results: Iterable[Result]) -> collections.Counter[str]:
    return collections.Counter(suite.judge(result)[0] for result in results)


def report(suite: Suite, sample: Sample, results: list[Result]) -> None:
    counts = tally(suite, results)
    share = f"{counts['pass'] / max(counts['pass'] + counts['fail'], 1):.1%}"
    ran = sum(counts[column] for column in COLUMNS)
    strict = f"{counts['pass'] / max(counts['pass'] + counts['fail'] + counts['internals'], 1):.1%}"
    cells = [ran, *(counts[column] for column in COLUMNS), share, strict]
    record.add_row("outcomes", suite.title, f"`{suite.commit}`", *cells)
    settings = collections.Counter(result.settings for result in results)
    used = ", ".join(f"`{text}` ({count})" for text, count in settings.most_common())
    drawn = [sample.collected, sample.small, len(sample.names), counts["skipped"]]
    record.add_row("samples", suite.title, *drawn, used)
    causes = collections.defaultdict(list)
    for result in results:
        verdict, reason = suite.judge(result)
        if verdict not in ("pass", "too large", "skipped"):
            causes[verdict, reason or "The cause is not known."].append(result)
    for (verdict, reason), cases in sorted(causes.items(), key=lambda c: (c[0][0], -len(c[1]))):
        stems = sorted({Path(Listed(case.name).file).stem.removeprefix("test_") for case in cases})
        files = ", ".join(f"`{stem}`" for stem in stems[:4])
        files += f" and {len(stems) - 4} more" if len(stems) > 4 else ""
        record.add_row("causes", suite.title, verdict, len(cases), files, reason)
    figures = ", ".join(f"{counts[column]} {column}" for column in (*COLUMNS, "skipped"))
    waiting = len(sample.names) - len(results)
    print(f"{suite.title}: {figures}, {waiting} still to run. {share} of what applies passes")


def show(options: argparse.Namespace) -> None:
    names = [name for name in SUITES if (options.results / name / "sample.json").exists()]
    if not names:
        raise SystemExit(f"{options.results} has no results")
    for name in [options.suite] if options.suite else names:
        folder, suite = options.results / name, SUITES[name]
        sample = msgspec.json.decode((folder / "sample.json").read_bytes(), type=Sample)
        known = read_results(folder)
        results = [known[case] for case in sorted(sample.names) if case in known]
        for result in results:
            if options.causes and result.outcome not in ("pass", "skipped"):
                print(line_of(suite, result))
        report(suite, sample, results)
    record.add_values(machine="any, since nothing is timed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    results = BENCHMARKS.parent / "build" / "suites"
    parser.add_argument("--results", type=Path, default=results, metavar="FOLDER")
    commands = parser.add_subparsers(required=True)
    running = commands.add_parser("run")
    running.set_defaults(command=run, causes=False)
    running.add_argument("suite", choices=SUITES)
    running.add_argument("checkout", type=Path)
    running.add_argument("--chip")
    running.add_argument("--compiler", default="auto")
    running.add_argument("--seed", type=int, default=0)
    running.add_argument("--cases", type=int, help="0 for all; the default is in suites.toml")
    running.add_argument("--most-size", type=int, help="0 for no bound; see size_of")
    running.add_argument("--seconds", type=float, default=20, help="of CPU time, for each case")
    running.add_argument("--memory-gb", type=float, default=8, help="for each file")
    about = "repeat the cases whose line in `show --causes` matches"
    running.add_argument("--again", metavar="REGEX", help=about)
    showing = commands.add_parser("show")
    showing.set_defaults(command=show)
    showing.add_argument("suite", choices=SUITES, nargs="?")
    showing.add_argument("--causes", action="store_true", help="list all that does not pass")
    options = parser.parse_args()
    options.command(options)


if __name__ == "__main__":
    main()
