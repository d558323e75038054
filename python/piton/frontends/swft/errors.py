"""Builds the errors of SWFT kernels. Each points at the user's line, and says what to change."""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import NamedTuple, TypeVar

from piton.errors import Error, InvalidInputError, UnsupportedError

_FOLDER = os.path.dirname(__file__) + os.sep

SPLIT_BY_HAND = "Set multi_core=False, and slice it by get_block_idx()."

E = TypeVar("E", bound=Error)


class Location(NamedTuple):
    file: str
    line: int


class RuleError(InvalidInputError, TypeError):
    """The kernel breaks a rule of the language. SWFT raises TypeError or ValueError for these."""


def user_frame() -> FrameType:
    """Returns the innermost stack frame outside this package."""
    frame = sys._getframe(1)
    while frame.f_code.co_filename.startswith(_FOLDER) and frame.f_back is not None:
        frame = frame.f_back
    return frame


def user_location() -> Location:
    frame = user_frame()
    return Location(frame.f_code.co_filename, frame.f_lineno)


def located(error: E, kind: str, fix: str, location: Location | None = None) -> E:
    """Sets an error's kind, its fix and its location, which defaults to the user's line."""
    error.file, error.line = location or user_location()
    error.kind, error.fix = kind, fix
    return error


def rule_error(kind: str, message: str, fix: str, location: Location | None = None) -> RuleError:
    """Returns a `RuleError`. `kind` is scope, dtype, shape, format, argument or control-flow."""
    return located(RuleError(message), kind, fix, location)


def unsupported(message: str, fix: str) -> UnsupportedError:
    return located(UnsupportedError(message), "unsupported", fix)
