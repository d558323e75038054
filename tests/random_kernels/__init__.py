"""This package runs random Triton kernels on Piton, and compares them with a NumPy model."""
