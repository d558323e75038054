"""A case is one kernel with its grid and its arguments."""

import dataclasses
import functools

from random_kernels.reference import evaluate

HEADER = """\
import triton
import triton.language as tl
import triton.language.extra.cann.extension as al


@triton.jit
def add(a, b):
    return a + b


@triton.jit
"""


@dataclasses.dataclass(frozen=True)
class Case:
    body: tuple[str, ...]
    grid: tuple[int, int, int]
    tensors: dict[str, tuple[str, int]]  # the dtype, and the seed of the contents
    scalars: dict[str, int]

    @property
    def function(self):
        lines = [f"def kernel({', '.join([*self.tensors, *self.scalars])}):"]
        return "\n    ".join([*lines, *self.body]) + "\n"

    @property
    def source(self):
        return HEADER + self.function

    @functools.cached_property
    def expected(self):
        return evaluate(self)

    def __str__(self):
        dtypes = {name: dtype for name, (dtype, _) in self.tensors.items()}
        return f"{self.source}\n\n# grid {self.grid}\n# {dtypes}\n# {self.scalars}"
