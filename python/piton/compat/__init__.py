"""Every use of a private name of PyTorch, Inductor or Triton, and the checks of their versions.

A new release of one of those libraries should need changes only here.
"""
