"""Piton's errors and warnings. Those about a kernel name it, its file and its line."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple


class Error(Exception):
    """Base of all Piton's errors. `kernel`, `file` and `line` are None where they do not apply."""

    # An error may set these to replace the kind and the advice that `--json` gives for its class.
    kind: str | None = None
    fix: str | None = None

    def __init__(
        self,
        message: str,
        kernel: str | None = None,
        file: str | None = None,
        line: int | None = None,
    ) -> None:
        Exception.__init__(self, message)
        self.reason = message
        self.kernel = kernel
        self.file = file
        self.line = line

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}: " if self.file else ""
        kernel = f"in kernel {self.kernel}: " if self.kernel else ""
        return f"{place}{kernel}{self.reason}" + (f". {self.fix}" if self.fix else "")


class UnsupportedError(Error):
    """The kernel or script uses an op, dtype or option that Piton or the chip lacks."""


class RefusalError(UnsupportedError):
    """The vendor's compiler refuses a kernel, or crashes on it."""


class ToolchainError(Error):
    """The vendor's compiler is missing, damaged or was killed. That is no verdict on a kernel."""


class MiscompileError(Error):
    """The vendor's program does not do what the kernel says, as the built-in program shows."""

    fix = (
        "A board with that compiler would go wrong too. Write this part of the kernel another "
        "way, or try another release. `--compiler builtin` checks the kernel without this compiler"
    )


class InvalidInputError(Error, ValueError):
    """An argument, a chip file or a piece of IR is malformed."""


class MemoryFault(Error):  # noqa: N818
    """A kernel wrote outside its tensor, or indexed outside a tile. `--check` adds loads."""


class UndefinedValueError(MemoryFault):
    """A result depends on masked-off lanes with no `other`, or on memory never written."""


class RaceError(Error):
    """Programs of one launch touch the same memory in no fixed order."""


class DeadlockError(Error):
    """All running programs wait, and none of them can do what the others wait for."""


class KernelAssertionError(Error, AssertionError):
    """A `tl.device_assert` failed."""


class LimitError(Error):
    """The kernel or the launch passes a limit of the chip, of its toolchain or of Piton."""


class TimeLimitError(LimitError):
    """A compile or a launch has taken longer than the time limit that was set."""


class HostMemoryError(LimitError, MemoryError):
    """This machine lacks the memory for a compile or a launch."""


class InternalError(Error):
    """A bug in Piton."""


# These are the errors with which a program can stop by its own doing.
PROGRAM_FAULTS = (MemoryFault, DeadlockError, KernelAssertionError)


class LiveTile(NamedTuple):
    """A buffer that is live where a memory overflows. `bytes` covers all its copies."""

    what: str
    bytes: int
    copies: int
    file: str
    line: int


class CapacityError(Error):
    """The kernel's tiles do not fit an on-chip memory. `needed` and `available` count bytes."""

    memory: str = ""
    needed: int = 0
    available: int = 0
    tiles: Sequence[LiveTile] = ()
    suggestion: dict[str, Any] | None = None


class PitonWarning(RuntimeWarning):
    """Base of all Piton's warnings. A warning about a kernel has the same fields as an `Error`."""

    def __init__(
        self,
        text: str = "",
        reason: str | None = None,
        kernel: str | None = None,
        file: str | None = None,
        line: int | None = None,
    ) -> None:
        super().__init__(text)
        self.reason = reason or text  # the text without the kernel's name and location
        self.kernel = kernel
        self.file = file
        self.line = line

    @classmethod
    def issue(cls, reason: str, kernel: str | None, file: str, line: int) -> None:
        """Warns about a line of a kernel. Python prints the file and the line before the text."""
        text = f"in kernel {kernel}: {reason}" if kernel else reason
        warnings.warn_explicit(cls(text, reason, kernel, file, line), cls, file, line)


class CapacityWarning(PitonWarning):
    """A kernel overflows, and runs only because the user allowed that."""


class FallbackWarning(PitonWarning):
    """The vendor's compiler gave no program that runs, so the built-in compiler's is used."""


class TimeLimitWarning(PitonWarning):
    """An autotuner has skipped a config that passed the time limit."""


class StrayLoadWarning(PitonWarning):
    """A kernel read outside its tensor and got zeros, or its row gather would do so on a chip."""


class StrayStoreWarning(StrayLoadWarning):
    """A kernel stored outside its tensor, and that store was dropped."""


class ShortInputWarning(PitonWarning):
    """An input file of a SWFT kernel is shorter than its tensor."""


class SemanticsWarning(PitonWarning):
    """Triton-Ascend gives an op another result than stock Triton does, or refuses it."""


class PartialTimeWarning(PitonWarning):
    """A timed region holds PyTorch ops, which have no simulated time."""
