"""`--json`: a script's errors and warnings as data, for programs that generate kernels."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import inspect
import json
import os
import re
import sys
import sysconfig
import traceback
import warnings
from collections.abc import Iterator
from typing import Annotated, Any, TextIO

import typer

import piton
from piton.cli.script import Script

FORMAT = 1

JsonOption = Annotated[
    bool, typer.Option("--json", help="Give errors and warnings as one line of JSON.")
]

_IN_BOUNDS = "Keep the access inside its tensor: mask it, or make the last slice shorter."
_CORRECT_THE_LINE = "Correct the line as the message says."
_END_THE_LOOP = "Make sure that each loop ends, or do less work, or raise --time-limit."
# By the nearest class's name: the kind, and the fix for an error that brings none of its own.
_KINDS = {
    "CapacityError": ("overflow", "Use smaller tiles, and loop over them."),
    "CapacityWarning": ("overflow", "Use smaller tiles, and loop over them."),
    "UndefinedValueError": ("undefined", "Give masked loads `other=`; write memory before a read."),
    "MemoryFault": ("out-of-range", _IN_BOUNDS),
    "StrayLoadWarning": ("out-of-range", _IN_BOUNDS),
    "RaceError": ("race", "Give each program its own elements, or split the launch."),
    "DeadlockError": ("deadlock", "Make sure that something sets each flag that is waited for."),
    "KernelAssertionError": ("assertion", "Keep the values within what the assertion allows."),
    "TimeLimitError": ("time-limit", _END_THE_LOOP),
    "TimeLimitWarning": ("time-limit", _END_THE_LOOP),
    "HostMemoryError": ("limit", "Use smaller tensors or a shorter kernel, or free some memory."),
    "LimitError": ("limit", "Stay within the limit that the message names."),
    "UnsupportedError": ("unsupported", "Write it with another op, dtype or option."),
    "InvalidInputError": ("argument", _CORRECT_THE_LINE),
    "InternalError": ("internal", "This is a bug in Piton: please report it, with the kernel."),
    "ShortInputWarning": ("input", "Save the file in the dtype and the shape that were declared."),
    "SemanticsWarning": ("unsupported", _CORRECT_THE_LINE),
    "PartialTimeWarning": ("not-modelled", "Time only the kernels."),
    "CompilationError": ("compile", _CORRECT_THE_LINE),
    "SyntaxError": ("syntax", _CORRECT_THE_LINE),
    "KeyboardInterrupt": ("interrupted", "Run it again."),
    "BaseException": ("python", _CORRECT_THE_LINE),
}
_WHERE = re.compile(
    r"(?:^|(?<=this kernel\. ))(?:(?!.*this kernel\. )(?P<file>.+?):(?P<line>\d+): )?"
    r"in kernel (?P<kernel>\w+): "
)


@dataclasses.dataclass
class Diagnostic:
    severity: str
    kind: str
    file: str | None
    line: int | None
    kernel: str | None
    message: str
    fix: str


def _kind_of(cls: type) -> tuple[str, str]:
    return next(_KINDS[base.__name__] for base in cls.__mro__ if base.__name__ in _KINDS)


def _is_users(file: str) -> bool:
    libraries = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    folders = [folder + os.sep for folder in (*libraries, os.path.dirname(piton.__file__))]
    return not file.startswith(("<", *folders))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _place_in_kernel(error: BaseException) -> tuple[str, int, str] | None:
    """Triton's front end knows a function's text, and a line in it; the innermost one counts."""
    import triton

    kernels = [each for each in gc.get_objects() if issubclass(type(each), triton.JITFunction)]
    for cause in reversed(list(_causes(error))):
        if not isinstance(cause, triton.CompilationError) or not hasattr(cause.node, "lineno"):
            continue
        for kernel in kernels:
            file = kernel.fn.__code__.co_filename
            if kernel.src == cause.src and _is_users(file):
                lines, first = inspect.getsourcelines(kernel.fn)
                header = next(i for i, line in enumerate(lines) if line.lstrip().startswith("def"))
                return file, first + header + cause.node.lineno - 1, kernel.fn.__name__
    return None


def _message_of(error: BaseException) -> str:
    if isinstance(error, piton.Error):
        return str(getattr(error, "message", error.reason))
    if _kind_of(type(error))[0] != "compile":
        return f"{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}"
    # The outer ones only quote the source.
    *_, root = _causes(error)
    return str(getattr(root, "error_message", None) or root)


def of_error(error: BaseException) -> Diagnostic:
    kind, fix = _kind_of(type(error))
    found = Diagnostic("error", kind, None, None, None, _message_of(error), fix)
    if isinstance(error, piton.Error):
        found.file, found.line, found.kernel = error.file, error.line, error.kernel
        found.kind, found.fix = error.kind or kind, error.fix or fix
    elif isinstance(error, SyntaxError):
        found.file, found.line = error.filename, error.lineno
    if found.file is None and (place := _place_in_kernel(error)):
        found.file, found.line, found.kernel = place
    if found.file is None:
        for frame in traceback.extract_tb(error.__traceback__):
            if _is_users(frame.filename):
                found.file, found.line = frame.filename, frame.lineno
    return found


def of_warning(text: str, category: type, file: str, line: int) -> Diagnostic:
    kind, fix = _kind_of(category)
    if not (where := _WHERE.search(text)):
        return Diagnostic("warning", kind, file, line, None, text, fix)
    file, line = where["file"] or file, int(where["line"] or line)
    message = text[: where.start()] + text[where.end() :]
    return Diagnostic("warning", kind, file, line, where["kernel"], message, fix)


class Report:
    def __init__(self, collects: bool) -> None:
        self._collects = collects
        self.diagnostics: list[Diagnostic] = []
        self.status = 0
        self.extra: dict[str, Any] = {}

    def add_error(self, error: BaseException) -> None:
        self.diagnostics.append(of_error(error))

    def run(self, script: Script, *, to_exit: bool = False) -> None:
        """Piton's warnings go into the report; any other is shown as usual."""
        if not self._collects:
            self.status = script.run(to_exit=to_exit)
            return
        show = warnings.showwarning

        def collect(
            message: Warning | str, category: type[Warning], filename: str, lineno: int, *rest: Any
        ) -> None:
            if category.__module__ != "piton.errors":
                return show(message, category, filename, lineno, *rest)
            self.diagnostics.append(of_warning(str(message), category, filename, lineno))

        warnings.showwarning = collect  # type: ignore[assignment]
        try:
            self.status = script.run(self.add_error, to_exit=to_exit)
        finally:
            warnings.showwarning = show


@contextlib.contextmanager
def output_to_stderr() -> Iterator[None]:
    """That of child processes too, which `contextlib.redirect_stdout` leaves alone."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


@contextlib.contextmanager
def reporting(stream: TextIO | None) -> Iterator[Report]:
    """Ends the command. Given a stream, it writes the report there, even if no script started."""
    report = Report(collects=stream is not None)
    if stream is None:
        yield report
        raise typer.Exit(report.status)
    try:
        yield report
    except (piton.Error, OSError) as error:
        report.add_error(error)
        report.status = 2
    diagnostics = [dataclasses.asdict(each) for each in report.diagnostics]
    document = {"format": FORMAT, "status": report.status, "diagnostics": diagnostics}
    sys.stdout.flush()
    # The script may have left a line open on standard error.
    print("\n" * (stream is sys.stderr) + json.dumps(document | report.extra), file=stream)
    raise typer.Exit(report.status)
