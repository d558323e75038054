"""This package holds every patch of PyTorch, Inductor and Triton, and each use of their internals.

A new release of one of those libraries should need changes mainly here. Two interfaces that a back
end has to use stay outside, though they are spelled with underscores: the names of ATen operators
in the tables of `piton.npu`, and the `_semantic` and `_generator` parameters that Triton passes to
every builtin. `tests/structure/test_private_names.py` enforces the rest.
"""
