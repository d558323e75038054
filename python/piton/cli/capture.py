"""The options `--capture` and `--launch`, which several commands share."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from piton.capture import SIGNATURE
from piton.errors import Error, InvalidInputError
from piton.support.files import prepare_folder
from piton.support.ownership import has_content, has_signature

if TYPE_CHECKING:
    from piton.capture.watch import Watcher

CaptureOption = Annotated[
    Path | None,
    typer.Option(
        "--capture",
        metavar="FILE",
        help="Save the longest launch, with its inputs. FILE can then stand for the script.",
    ),
]
LaunchOption = Annotated[
    int | None,
    typer.Option(
        "--launch", metavar="N", min=1, help="Take launch N of those that --kernel matches."
    ),
]


@contextlib.contextmanager
def capturing(file: Path | None, kernels: str, number: int | None) -> Iterator[None]:
    if file is None:
        if number is not None:
            raise InvalidInputError("--launch chooses what to capture: give --capture too")
        yield
        return
    from piton.capture.watch import Watcher

    file, watcher = writable(file), Watcher(kernels, number, only_one=True)
    with watcher.watching():
        yield
    save_longest(watcher, file)


def writable(file: Path) -> Path:
    """Checks that a capture can be written, so that a long program fails at its start.

    Returns an absolute path, since the program may change its working directory.
    """
    if file.is_dir() or not file.absolute().parent.is_dir():
        raise InvalidInputError(f"cannot write a capture to {file}")
    if has_content(file) and not has_signature(file, SIGNATURE):
        raise InvalidInputError(f"--capture would overwrite {file}, which is not a capture")
    prepare_folder(file.absolute().parent)
    return file.absolute()


def save_longest(watcher: Watcher, file: Path) -> None:
    watcher.require_any()
    kept = max(watcher.kept.values(), key=lambda each: each.cycles)
    if isinstance(kept.capture, Error):
        raise kept.capture
    kept.capture.save(file)
    which = f"launch {kept.number}, of {kept.capture.kernel}"
    if math.isinf(kept.cycles):
        which += ", which fails"
    sys.stdout.flush()
    print(f"piton: captured {which}: {file}", file=sys.stderr)
