"""Errors in a SWFT kernel. Each is on the user's own line, and says what to change."""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import NamedTuple, TypeVar

from piton.errors import Error, InvalidInputError, UnsupportedError

_FOLDER = os.path.dirname(__file__) + os.sep

SPLIT_BY_HAND = "Set multi_core=False, and slice it by get_block_idx()."

E = TypeVar("E", bound=Error)


class Place(NamedTuple):
    file: str
    line: int


class RuleError(InvalidInputError, TypeError):
    """The kernel breaks a rule of the language. SWFT raises TypeError or ValueError for these."""


def user_frame() -> FrameType:
    """The innermost frame that is not Piton's."""
    frame = sys._getframe(1)
    while frame.f_code.co_filename.startswith(_FOLDER) and frame.f_back is not None:
        frame = frame.f_back
    return frame


def user_place() -> Place:
    frame = user_frame()
    return Place(frame.f_code.co_filename, frame.f_lineno)


def placed(error: E, kind: str, fix: str, place: Place | None = None) -> E:
    error.file, error.line = place or user_place()
    error.kind, error.fix = kind, fix
    return error


def wrong(kind: str, message: str, fix: str, place: Place | None = None) -> RuleError:
    """`kind` is scope, dtype, shape, format, argument or control-flow."""
    return placed(RuleError(message), kind, fix, place)


def unsupported(message: str, fix: str) -> UnsupportedError:
    return placed(UnsupportedError(message), "unsupported", fix)
