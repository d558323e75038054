"""Tells library code from the user's, so that messages can point at the user's line."""

from __future__ import annotations

import os

import triton

from piton.compat.triton import versions


def library_folders() -> list[str]:
    """Returns the folders of the library functions that kernels call: Triton's and Piton's own."""
    return [
        os.path.dirname(file) + os.sep for file in (triton.__file__, __file__, versions.__file__)
    ]
