"""Compares simulated times with measured ones, and fits the timing model to them.

docs/internals/accuracy.md gives the method. The names here read the stored results of the last
calibration, and simulate nothing.
"""

from piton.validation.scoring import Result, resolution, results

__all__ = ["Result", "resolution", "results"]
