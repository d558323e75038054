"""This package compiles random PyTorch programs for the npu, and compares them with eager mode."""
