"""Compares PyTorch's ops on 16-bit npu tensors with the CPU's fp32 results, rounded once.

The inputs are the samples of PyTorch's own OpInfo database, as they are and enlarged. Importing
that database changes PyTorch's global flags, so the sweep needs a process of its own.
"""
