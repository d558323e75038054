"""Tuning a captured launch by simulated time (docs/how-to/tune.md).

space    what may vary: what the user gives, or `sizes` and `grids` read from the kernel's source
search   which configs to try      trials    their results, from the journal or the workers
bench    one compile, time or check, on `workers` here or on a Ray `cluster`
records  JSON and CSV              summary, pasting   the configs as text       page   the plots
"""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import piton
from piton import _core, runtime, validation
from piton.capture import Capture
from piton.chips import Chip
from piton.frontends.triton.autotune.updates import updated_tensors
from piton.frontends.triton.equivalence import LEAST_TOLERANCE
from piton.support import ownership
from piton.support.files import prepare_folder, write_together
from piton.tune import records, summary
from piton.tune.bench import Bench, Setup
from piton.tune.cluster import RayWorkers
from piton.tune.journal import Journal
from piton.tune.pasting import scope_of
from piton.tune.records import Tuning
from piton.tune.search import search
from piton.tune.space import Space, Wishes, find_space
from piton.tune.trials import Trials
from piton.tune.workers import LocalWorkers, Workers

__all__ = ["Settings", "Tuning", "Wishes", "prepare", "save", "tune"]

_SIGNATURES = {
    "tuning.json": rb'\s*\{\s*"format".*"All times are simulated\..*"kernels"',
    "trials.csv": rb"format,kernel,chip,number,",
    "configs.py": rb"import triton\s+# \S+ on the ",
    "tuning.html": rb"<!doctype html>.*<title>Piton tuning</title>",
}


@dataclasses.dataclass(frozen=True)
class Settings:
    trials: int = 400  # a space of no more configs is searched whole
    top: int = 5
    l2: str = "carry"  # as the launch found it
    seed: int = 0
    tolerance: float | None = None
    timeout_s: float = 60
    jobs: int | None = None  # local processes; by default, one for each core
    on_ray: bool = False  # which must be connected


def tune(
    capture: Capture,
    wishes: Wishes = Wishes(),  # noqa: B008
    settings: Settings = Settings(),
    *,
    journal: Path | None = None,
    on_progress: Callable[[Trials], None] = lambda trials: None,
) -> Tuning:
    """Searches on the installed chip. With `journal`, it goes on from where it last stopped."""
    chip = runtime.current().chip
    if runtime.current().settings.loop_over_grid:
        capture = dataclasses.replace(capture, loops_over_grid=True)
    setup = Setup(
        capture, chip.name, chip.figures, settings.l2, settings.tolerance, settings.timeout_s
    )
    bench = Bench(setup)
    kernel, grid, args = bench.original
    space = find_space(capture, bench.function, kernel.binary.kind, chip, wishes)
    reference = bench.reference  # before the workers fork, so that they share its runs
    workers: Workers = (
        RayWorkers(setup)
        if settings.on_ray
        else LocalWorkers(bench, settings.jobs or len(os.sched_getaffinity(0)))
    )
    with contextlib.closing(workers):
        kept = Journal(journal, _fingerprint(capture, bench, chip, settings) if journal else "")
        inputs_key = f"{bench.digest(steering_only=False)}-{settings.tolerance}" if journal else ""
        trials = Trials(
            space, workers, kept, reference.least_bytes_written, inputs_key, on_progress
        )
        trials.time_original(grid)
        method = search(trials, settings.trials, settings.seed)
        best = trials.best(settings.top)
    return Tuning(
        kernel=kernel.name,
        file=kernel.file,
        line=kernel.line,
        chip=chip.name,
        l2=settings.l2,
        args=kernel.describe_args(args),
        constants=kernel.constants,
        space=space.knobs,
        grid=space.grid,
        derived=space.derived,
        heuristics=sorted(capture.derived.keys() & space.derived.keys()),
        method=method,
        seed=settings.seed,
        tolerance=LEAST_TOLERANCE if settings.tolerance is None else settings.tolerance,
        inputs=reference.input_count,
        parameters=list(capture.args),
        supplied=_supplied(capture, space),
        config_hook=capture.config_hook,
        updated=list(updated_tensors(bench.original)),
        scope=scope_of([trial.config for trial in best], capture, space, bench),
        advice=None if best else bench.overflow_advice(),
        resolution=round(validation.resolution(), 4),
        trials=trials.all(),
        best=best,
    )


def prepare(directory: Path) -> None:
    """Fails if the records could not be written there, so that a search need not find that out."""
    ownership.require_all_replaceable(directory, _SIGNATURES)
    ownership.require_unedited(directory / "configs.py")
    prepare_folder(directory)


def save(tunings: Sequence[Tuning], directory: Path) -> None:
    from piton.tune import page

    prepare(directory)
    ownership.keep_if_unverified(directory / "configs.py")
    configs = "\n".join(["import triton\n", *map(summary.as_python, tunings)])
    files = {
        "tuning.json": records.as_json(tunings),
        "trials.csv": records.as_csv(tunings),
        "configs.py": ownership.with_checksum(configs),
        "tuning.html": page.render(tunings),
    }
    write_together(directory, files.items())


def _supplied(capture: Capture, space: Space) -> dict[str, Any]:
    """A config that replaces the autotuner's must give these too."""
    known = capture.args | capture.options
    names = dict.fromkeys(name for config in capture.configs for name in config)
    return {
        name: known[name]
        for name in names
        if type(known.get(name)) in (bool, int, float, str) and name not in space.knobs
    }


def _fingerprint(capture: Capture, bench: Bench, chip: Chip, settings: Settings) -> str:
    """All that a time depends on. Inputs that only feed values may be drawn anew."""
    sources = [(each["source"], each["globals"]) for each in capture.functions]
    launch = [sources, capture.args, capture.options, capture.grid, capture.loops_over_grid]
    inputs = [[len(storage) for storage in capture.storages], bench.digest(steering_only=True)]
    model = [piton.__version__, {key: figure.value for key, figure in chip.figures.items()}]
    digest = hashlib.sha256(Path(_core.__file__).read_bytes())
    l2 = capture.l2 if settings.l2 == "carry" else settings.l2
    digest.update(json.dumps([launch, inputs, model, l2]).encode())
    return digest.hexdigest()
