"""Random Triton kernels, run on Piton and compared with an evaluation in NumPy."""
