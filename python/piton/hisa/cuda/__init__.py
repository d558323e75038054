"""The back end for Hopper GPUs. docs/hisa-gpu.md describes its kernels, in src/hisa/cuda."""

from piton.hisa.cuda.launch import pool, select
from piton.hisa.cuda.limits import missing, refusal

__all__ = ["missing", "pool", "refusal", "select"]
