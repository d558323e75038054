"""Simulated times against measured ones, and fitting a chip to them. See docs/accuracy.md.

What is named here reads the results that ship with Piton, and simulates nothing.
"""

from piton.validation.scoring import Result, resolution, results

__all__ = ["Result", "resolution", "results"]
