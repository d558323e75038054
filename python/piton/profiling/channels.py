"""Carries the launches of child processes to the profiles that their parents have open.

Each process has a private folder in the temporary directory, whose path its descendants inherit.
While a profile is open, it has a channel there: a file to which the descendants append messages.
Files need no listening thread, and keep what a child sent even if the child is killed.
"""

from __future__ import annotations

import contextlib
import errno
import io
import json
import os
import secrets
import tempfile
import time
import weakref
from typing import Any

import msgspec

from piton.profiling.rows import Detail, Launch, Limits

_MESSAGES = ".jsonl"
_COUNTER = ".count"


class LaunchMessage(msgspec.Struct, tag=True):
    launch: Launch
    limits: Limits | None
    detail: Detail | None
    sources: dict[str, dict[str, str]]  # empty if no source line is new since the last message


class HostOpMessage(msgspec.Struct, tag=True):
    name: str


Message = LaunchMessage | HostOpMessage


def new_folder_name() -> str:
    """Chooses the path of this process's folder, which exists only while it holds a channel."""
    try:
        temporary = tempfile.gettempdir()
    except FileNotFoundError:
        # No temporary directory is writable. That is reported only if a profile is opened.
        temporary = "/tmp"
    return os.path.join(temporary, f"piton-{secrets.token_hex(16)}")


def open_channels(folder: str) -> list[str]:
    """Returns the paths of the channels in a parent's folder, oldest first."""
    try:
        names = os.listdir(folder)
    except FileNotFoundError:
        return []
    return sorted(os.path.join(folder, name) for name in names if name.endswith(_MESSAGES))


class Channel:
    """One end of a channel. The file's first line holds the `options` of the parent's profile."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._counter_path = path.removesuffix(_MESSAGES) + _COUNTER
        self.folder = os.path.dirname(path)
        # The files stay open until this object is collected, since another thread may still be
        # using the channel when its profile ends.
        files = contextlib.ExitStack()
        weakref.finalize(self, files.close).atexit = False
        self._reader = files.enter_context(open(path, "rb"))  # noqa: SIM115
        # The temporary directory is shared, so another user could have made the folder.
        if os.fstat(self._reader.fileno()).st_uid != os.geteuid():
            raise PermissionError(errno.EACCES, f"{path} belongs to another user")
        self.options: dict[str, Any] = json.loads(self._reader.readline())
        self._position = self._reader.tell()
        self._writer = files.enter_context(_open_to_append(self._path))
        self._counter = files.enter_context(_open_to_append(self._counter_path))

    @classmethod
    def create(cls, folder: str, options: dict[str, Any]) -> Channel:
        try:
            os.makedirs(folder, mode=0o700, exist_ok=True)
        except OSError as error:
            advice = "A profile needs a temporary directory: set TMPDIR to one"
            raise OSError(
                error.errno, f"cannot write {folder}: {error.strerror}. {advice}"
            ) from None
        if os.lstat(folder).st_uid != os.geteuid():
            raise PermissionError(errno.EACCES, f"{folder} belongs to another user")
        stem = os.path.join(folder, f"{time.monotonic_ns():020}")
        os.close(os.open(stem + _COUNTER, os.O_CREAT | os.O_WRONLY, 0o600))
        # The file gets its suffix last, so that a child never sees a channel without its options.
        with open(stem, "wb") as file:
            file.write(json.dumps(options).encode() + b"\n")
        os.rename(stem, stem + _MESSAGES)
        return cls(stem + _MESSAGES)

    def count_launch(self) -> int:
        """Returns a launch's number among those of all processes, from 0.

        The counter is the length of a file, to which each launch appends one byte.
        """
        self._counter.write(b".")
        return self._counter.tell() - 1

    @property
    def launches_counted(self) -> int:
        return os.fstat(self._counter.fileno()).st_size

    def send(self, message: Message) -> None:
        """Appends a message in one write, which the system never interleaves with another."""
        line = json.dumps(msgspec.to_builtins(message)).encode() + b"\n"
        if self._writer.write(line) != len(line):
            raise OSError(errno.ENOSPC, f"cannot write {self._path}: the disk is full")

    def receive(self) -> list[Message | None]:
        """Returns the messages that have arrived since the last call. A damaged one is None."""
        size = os.fstat(self._reader.fileno()).st_size
        messages: list[Message | None] = []
        if size > self._position:
            self._reader.seek(self._position)
            while self._position < size and (line := self._reader.readline()).endswith(b"\n"):
                self._position += len(line)
                try:
                    messages.append(msgspec.convert(json.loads(line), Message))
                except (msgspec.ValidationError, ValueError):
                    messages.append(None)
        return messages

    @property
    def ends_in_part_of_a_message(self) -> bool:
        size = os.fstat(self._reader.fileno()).st_size
        return os.pread(self._reader.fileno(), 1, size - 1) != b"\n"

    def remove(self) -> None:
        """Deletes the channel's files, which tells the children that the profile has ended."""
        for path in (self._path, self._counter_path):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
        with contextlib.suppress(OSError):  # The folder may hold other channels.
            os.rmdir(self.folder)


def _open_to_append(path: str) -> io.FileIO:
    """Opens a file without creating it, since the parent may just have removed it."""
    return open(os.open(path, os.O_WRONLY | os.O_APPEND), "ab", buffering=0)
