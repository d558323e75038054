"""Simulated times against measured ones, and fitting a chip to them. See docs/accuracy.md."""
