"""A draft is a kernel being generated: its lines, its arguments and the variables in scope."""

import contextlib
import dataclasses
import itertools
import math

from random_kernels.case import Case
from random_kernels.tiles import DTYPES


@dataclasses.dataclass(frozen=True)
class Variable:
    name: str
    kind: str  # tile, count (a small int32 scalar, never negative), counter, pointer or block
    shape: tuple = ()
    dtype: str = "int32"


class Draft:
    def __init__(self, rng):
        self.rng = rng
        self.lines, self.variables, self.depth = [], [], 0
        self.tensors, self.scalars = {}, {}
        self._numbers = itertools.count()

        self.has_dots = self.chance(0.45)
        self.grid = tuple(self.pick(1, 1, 1, 2, 3) for _ in range(3))
        self.dtypes = [*rng.sample(DTYPES, 3), "float32", "int32"]
        self.extents = self.pick(
            (1, 2, 3, 4, 5, 7, 8), (8, 16, 32), (16, 32, 64), range(1, 40), range(30, 100)
        )
        self.extents = [rng.choice(self.extents) for _ in range(3)]
        self.largest = self.pick(512, 2048, 4096, 6144)
        self.shapes = [self.new_shape() for _ in range(2)]
        # Some kernels use only plain DMA patterns, which exercise the fast paths.
        self.irregularity = self.pick(0.0, 0.15, 0.4)

        _, y, z = self.grid
        self.emit(f"pid = (tl.program_id(0) * {y} + tl.program_id(1)) * {z} + tl.program_id(2)")

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, *choices):
        return self.rng.choice(choices)

    def weighted(self, weights):
        return self.rng.choices(list(weights), list(weights.values()))[0]

    def extent(self, beside=()):
        """Returns an extent for a new axis, which keeps a tile of shape `beside` within bounds."""
        fitting = [n for n in self.extents if n * math.prod(beside) <= self.largest]
        return self.rng.choice(fitting or [self.pick(1, 2)])

    def new_shape(self):
        shape = ()
        for _ in range(self.pick(2, 2, 2, 2, 2, 3) if self.has_dots else self.pick(1, 2, 2, 3)):
            shape = (self.extent(shape), *shape)
        if len(shape) == 1 and self.chance(0.5):
            return (self.rng.randint(1, self.largest),)
        return shape

    def shape(self):
        return self.rng.choice(self.shapes) if self.chance(0.8) else self.new_shape()

    def dtype(self):
        return "float32" if self.has_dots and self.chance(0.6) else self.rng.choice(self.dtypes)

    def name(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def tensor(self, prefix, dtype):
        name = self.name(prefix)
        self.tensors[name] = (dtype, self.rng.getrandbits(16))
        return name

    def number(self, value):
        """Returns a literal, or a new argument that has this value at run time."""
        if self.chance(0.7):
            return str(value)
        name = self.name("n")
        self.scalars[name] = value
        return name

    def emit(self, line):
        self.lines.append("    " * self.depth + line)

    def define(self, expression, kind, shape=(), dtype="int32"):
        variable = Variable(self.name(kind[0]), kind, shape, dtype)
        self.emit(f"{variable.name} = {expression}  # {kind} {dtype} {list(shape)}")
        self.variables.append(variable)
        return variable

    def find(self, *kinds, **wanted):
        """Returns a variable in scope with these properties, or None."""
        found = [
            variable
            for variable in self.variables
            if variable.kind in kinds and wanted.items() <= vars(variable).items()
        ]
        return self.rng.choice(found) if found else None

    @contextlib.contextmanager
    def block(self, header):
        self.emit(header)
        outer = len(self.variables)
        self.depth += 1
        yield
        self.depth -= 1
        del self.variables[outer:]

    def finish(self):
        return Case(tuple(self.lines), self.grid, self.tensors, self.scalars)
