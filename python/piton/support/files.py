"""Writes files atomically, so that no reader sees half of one, or a mix of two runs."""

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

# Content that is too large to build in memory is a function, which is given the open file.
Content = str | bytes | memoryview | Callable[[BinaryIO], None]


def prepare_folder(folder: Path) -> None:
    """Creates a folder and checks that it is writable, so that a long run fails at its start."""
    with _errors_naming(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"\0")


def write_whole(path: Path, content: Content) -> None:
    """Replaces `path` in one step, or leaves it as it was."""
    with contextlib.ExitStack() as cleanup, _errors_naming(path):
        os.replace(*_staged(path, content, cleanup))


def write_together(
    folder: Path,
    files: Iterable[tuple[str, Content]],
    then: Callable[[], None] = lambda: None,
) -> None:
    """Replaces all of the named files in `folder`, or none, under a lock on the folder.

    `then` runs under the same lock. It can remove the files that only an earlier set had.
    """
    with _errors_naming(folder):
        folder.mkdir(parents=True, exist_ok=True)
        handle = os.open(folder, os.O_RDONLY)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(os.close, handle)
        _lock_file(handle)
        staged = []
        for name, content in files:
            with _errors_naming(folder / name):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                staged.append(_staged(folder / name, content, cleanup))
        # Unlike a loop, an exit stack runs the remaining renames after a Ctrl-C between two.
        with contextlib.ExitStack() as steps:
            steps.callback(then)
            for partial, target in staged:
                steps.callback(os.replace, partial, target)


def append_line(path: Path, line: str) -> None:
    """Appends all of `line` to the file, or nothing, under a lock on the file."""
    with _errors_naming(path), path.open("ab", buffering=0) as file:
        _lock_file(file.fileno())
        size = file.seek(0, os.SEEK_END)
        left = line.encode()
        if size > 0:
            # The line feed comes first, in case a killed process left its last line unfinished.
            left = b"\n" + left
        try:
            while left:
                left = left[file.write(left) :]
        except OSError:
            file.truncate(size)
            raise


def _staged(path: Path, content: Content, cleanup: contextlib.ExitStack) -> tuple[Path, Path]:
    """Writes `content` to a hidden file. Returns that file, and the one that it will replace."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(errno.EISDIR if target.is_dir() else errno.EINVAL, "it is not a plain file")
    partial = target.with_name(f".piton-{uuid.uuid4().hex}.tmp")
    cleanup.callback(_remove, partial)
    with partial.open("wb") as file:
        if callable(content):
            content(file)
        elif isinstance(content, str):
            # The text may quote a path that is not valid Unicode.
            file.write(content.encode(errors="backslashreplace"))
        else:
            file.write(content)
    return partial, target


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def _lock_file(descriptor: int) -> None:
    # Some network file systems have no locks. Each single file is still atomic there.
    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX)


@contextlib.contextmanager
def _errors_naming(path: Path) -> Iterator[None]:
    """Rewords an OSError to name `path`, since the system names a hidden file or none at all."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, f"cannot write {path}: {error.strerror}") from None
