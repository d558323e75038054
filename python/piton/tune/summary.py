"""What `piton tune` prints. It is also `configs.py`, so all but the configs is a comment."""

from __future__ import annotations

import textwrap
from collections import Counter

from piton.tune.records import Trial, Tuning
from piton.units import printable

_WIDTH = 100


def verdict(tuning: Tuning) -> str:
    original = tuning.original
    if not tuning.best:
        return "No config is left: each was rejected."
    best = f"The best takes {tuning.best[0].duration_us:.2f} us (simulated)"
    if original.reason:
        return f"{best}. The original is rejected: {original.message}."
    if tuning.best[0] is original:
        return f"{best}, and is the original."
    gain = original.duration_us / tuning.best[0].duration_us
    doubt = ", which the model cannot tell from it" if tuning.is_tied(original) else ""
    return f"{best}, {gain:.2f}x as fast as the original's {original.duration_us:.2f} us{doubt}."


def tally(tuning: Tuning) -> str:
    method = "the whole space" if tuning.method == "exhaustive" else "chosen with Optuna"
    reasons = Counter(trial.reason for trial in tuning.trials if trial.reason)
    rejected = ", ".join(f"{count} {reason}" for reason, count in reasons.most_common())
    return (
        f"Trials: {len(tuning.trials)}, {method}, each from a {tuning.l2} L2. "
        f"Rejected: {rejected or 'none'}."
    )


def doubts(tuning: Tuning) -> str:
    if len(tuning.best) < 2:
        return ""
    margin = f"{tuning.resolution:.1%}"
    tied = sum(map(tuning.is_tied, tuning.best))
    if tied == 1:
        return f"The first leads by more than the model's margin of {margin}."
    return (
        f"The model cannot tell configs 1 to {tied} apart: they lie within its margin of {margin}. "
        "Time them on a chip."
    )


def grid_of(tuning: Tuning, trial: Trial) -> str:
    return str(tuple((trial.grid or [])[: len(tuning.grid)]))


def as_python(tuning: Tuning) -> str:
    notes = [f"{tuning.kernel} on the {tuning.chip}. {verdict(tuning)}", tally(tuning)]
    if not tuning.space:
        notes.append("Nothing in its source looks tunable: name the parameters with --space.")
    follow = {"grid": f"({', '.join(tuning.grid)}{',' * (len(tuning.grid) == 1)})"} | tuning.derived
    if tuning.best:
        notes += [f"{name} = {formula}" for name, formula in follow.items()]
    lines = [*_comments(*notes), f"{tuning.kernel}_configs = ["]
    for rank, trial in enumerate(tuning.best, 1):
        tie = ", tied with 1" * (rank > 1 and tuning.is_tied(trial))
        lines.append(
            f"    # {rank}: {trial.duration_us:.2f} us{tie}, grid {grid_of(tuning, trial)}"
        )
        lines.append(f"    {tuning.config_line(trial)},")
    guessed = sorted({name for trial in tuning.best for name in trial.measures["uncalibrated"]})
    closing = [
        "Each gave the original's outputs. " * bool(tuning.best) + doubts(tuning),
        f"No measurement backs the cost of: {', '.join(guessed)}." * bool(guessed),
    ]
    return "\n".join([*lines, "]", *_comments(*closing), ""])


def _comments(*notes: str) -> list[str]:
    return [f"# {line}" for note in notes for line in textwrap.wrap(printable(note), _WIDTH - 2)]
