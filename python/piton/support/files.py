"""Writing files so that nobody ever sees half of one, or a mix of two runs."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

# A function is given the open file, for what is too large to build in memory.
Content = str | bytes | memoryview | Callable[[BinaryIO], None]


def prepare_folder(folder: Path) -> None:
    """Makes it and tries it, so that a long run fails at its start and not at its end."""
    with _naming(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"\0")


def write_whole(path: Path, content: Content) -> None:
    """Replaces `path` in one step, or leaves it as it was."""
    with contextlib.ExitStack() as cleanup, _naming(path):
        os.replace(*_staged(path, content, cleanup))


def write_together(
    folder: Path,
    files: Iterable[tuple[str, Content]],
    then: Callable[[], None] = lambda: None,
) -> None:
    """Replaces all of the named files in `folder`, or none. Processes take turns at that.

    `then` runs within the same turn, to remove what an earlier set had and this one lacks.
    """
    with _naming(folder):
        folder.mkdir(parents=True, exist_ok=True)
        handle = os.open(folder, os.O_RDONLY)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(os.close, handle)
        _take_turn(handle)
        staged = []
        for name, content in files:
            with _naming(folder / name):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                staged.append(_staged(folder / name, content, cleanup))
        # Unlike a loop, the stack goes on after a Ctrl-C between two steps.
        with contextlib.ExitStack() as steps:
            steps.callback(then)
            for partial, target in staged:
                steps.callback(os.replace, partial, target)


def append_line(path: Path, line: str) -> None:
    """Adds all of `line` to the file, or nothing. Processes take turns at that."""
    with _naming(path), path.open("ab", buffering=0) as file:
        _take_turn(file.fileno())
        size = file.seek(0, os.SEEK_END)
        # The line feed comes first, in case a kill has cut the last line short.
        left = b"\n" * (size > 0) + line.encode()
        try:
            while left:
                left = left[file.write(left) :]
        except OSError:
            file.truncate(size)
            raise


def _staged(path: Path, content: Content, cleanup: contextlib.ExitStack) -> tuple[Path, Path]:
    """A hidden file that holds `content`, and the file that it is to replace."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(errno.EISDIR if target.is_dir() else errno.EINVAL, "it is not a plain file")
    partial = target.with_name(f".piton-{uuid.uuid4().hex}.tmp")
    cleanup.callback(_remove, partial)
    with partial.open("wb") as file:
        if callable(content):
            content(file)
        elif isinstance(content, str):
            file.write(content.encode(errors="backslashreplace"))  # a path need not be Unicode
        else:
            file.write(content)
    return partial, target


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def _take_turn(descriptor: int) -> None:
    # Some network file systems have no locks. There, each file is still whole.
    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX)


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    """The system's error names a hidden file, or no file at all."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, f"cannot write {path}: {error.strerror}") from None
