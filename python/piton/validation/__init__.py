"""Compares simulated times with measured ones, and fits a chip (docs/internals/accuracy.md).

What is named here reads the results that ship with Piton, and simulates nothing.
"""

from piton.validation.scoring import Result, resolution, results

__all__ = ["Result", "resolution", "results"]
