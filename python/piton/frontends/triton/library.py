"""Tells library code from the user's, so that messages can point at the user's line."""

from __future__ import annotations

import os

import triton


def library_folders() -> list[str]:
    """Returns the folders of the library functions that kernels call: Triton's and Piton's own."""
    return [os.path.dirname(file) + os.sep for file in (triton.__file__, __file__)]
