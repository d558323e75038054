"""Runs the user's script or module as `python` would."""

from __future__ import annotations

import dataclasses
import importlib.util
import linecache
import os
import runpy
import signal
import sys
import traceback
import types
from collections.abc import Callable
from pathlib import Path

import piton
from piton.capture import Capture, is_capture
from piton.cli.space import assignments
from piton.errors import Error, InvalidInputError
from piton.support import inheritance

_INTERRUPTED = 130
_TERMINATED = (128 + signal.SIGTERM, 128 + signal.SIGHUP)


def install_for_children_too(
    chip: str,
    allow_overflow: bool,
    check: bool = False,
    time_limit: float | None = None,
    compiler: str | None = None,
    ir: list[str] | None = None,
    allow_stray_stores: bool = False,
) -> None:
    """Installs Piton here and in child processes. The options override any from a parent."""
    dumps = assignments("--ir", ir) or None
    piton.install(
        chip,
        allow_overflow=allow_overflow,
        allow_stray_stores=allow_stray_stores,
        check=check,
        time_limit=time_limit,
        compiler=compiler,
        ir=dumps,
    )
    from piton import runtime
    from piton.profiling import profiler

    if dumps and runtime.current().settings.compiler == "builtin":
        raise InvalidInputError("--ir needs the compiler `auto` or `vendor`")
    profiler.current().ignore_parents(["target", "compiler"] if compiler else ["target"])
    inheritance.install_in_children()


@dataclasses.dataclass(frozen=True)
class Script:
    target: str
    is_module: bool
    args: list[str]

    @classmethod
    def from_words(cls, words: list[str]) -> Script:
        """Parses `SCRIPT ARGS...` or `-m MODULE ARGS...`."""
        is_module = words[:1] == ["-m"]
        if is_module:
            words = words[1:]
        if not words:
            raise InvalidInputError("give a script to run, or -m and a module")
        target, *args = words
        if not is_module and not os.path.exists(target):
            raise InvalidInputError(
                f"no such {'option' if target.startswith('-') else 'script'}: {target}"
            )
        return cls(target, is_module, args)

    def run(
        self, on_failure: Callable[[BaseException], None] | None = None, *, to_exit: bool = False
    ) -> int:
        """Returns the exit status. An uncaught error goes to `on_failure`, or else is printed.

        With `to_exit`, it also waits for the script's threads and runs its exit handlers. A script
        that was told to terminate is not waited for, since a kill may follow.
        """
        main = sys.modules["__main__"]
        try:
            status = self._run_main(on_failure or _print_failure)
            if to_exit and status not in _TERMINATED:
                from piton.cli.leftovers import shut_down_like_python

                status = _status_of(shut_down_like_python, on_failure or _print_failure) or status
        finally:
            sys.modules["__main__"] = main
        return status

    def _run_main(self, on_failure: Callable[[BaseException], None]) -> int:
        sys.argv = [self.target, *self.args]
        sys.path[0] = os.getcwd() if self.is_module else str(Path(self.target).resolve().parent)
        if self.is_module and importlib.util.find_spec(self.target.partition(".")[0]) is None:
            raise InvalidInputError(f"no such module: {self.target}")
        # A capture file can be given in place of a script, and is replayed.
        capture = (
            None if self.is_module or not is_capture(self.target) else Capture.load(self.target)
        )

        def main() -> None:
            if capture is not None:
                capture.replay()
            elif self.is_module:
                runpy.run_module(self.target, run_name="__main__", alter_sys=True)
            elif self.target.endswith(".py") and os.path.isfile(self.target):
                _run_source(self.target)
            else:
                runpy.run_path(self.target, run_name="__main__")

        return _status_of(main, on_failure)


def _status_of(work: Callable[[], None], on_failure: Callable[[BaseException], None]) -> int:
    try:
        work()
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException as error:
        on_failure(error)
        return _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _run_source(path: str) -> None:
    """Runs a `.py` file with an absolute `__file__`, as `python` does and `runpy` does not.

    Messages still show the path as it was typed.
    """
    code = compile(Path(path).read_bytes(), path, "exec", dont_inherit=True)
    # Triton reads kernels' source from this cache, so it survives a `chdir` or an edit of the file.
    linecache.cache[path] = (0, None, linecache.updatecache(path), path)
    module = types.ModuleType("__main__")
    vars(module).update(__file__=os.path.abspath(path), __cached__=None)
    sys.modules["__main__"] = module
    exec(code, vars(module))


def _print_failure(error: BaseException) -> None:
    """Prints a traceback from the script's first frame. Piton's errors hide library frames too."""
    report = traceback.TracebackException.from_exception(error)
    frames = list(report.stack)
    while frames and (frames[0].filename == __file__ or "runpy" in frames[0].filename):
        frames.pop(0)
    if isinstance(error, Error) and not isinstance(error, piton.InternalError):
        from piton.frontends.triton.library import library_folders

        ours = (*library_folders(), os.path.dirname(piton.__file__) + os.sep)
        frames = [frame for frame in frames if not frame.filename.startswith(ours)]
        print(
            "Traceback (most recent call last):",
            *traceback.format_list(frames),
            sep="\n",
            end="",
            file=sys.stderr,
        )
        print(f"piton.{type(error).__name__}: {error}", file=sys.stderr)
        return
    report.stack = traceback.StackSummary.from_list(frames)
    print(*report.format(), sep="", end="", file=sys.stderr)
