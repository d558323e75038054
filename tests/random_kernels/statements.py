"""Writes a kernel's statements and control flow."""

import itertools
import random

from random_kernels.accesses import listed
from random_kernels.draft import Draft, Variable
from random_kernels.expressions import Expressions, distinct
from random_kernels.tiles import UndefinedError


class Statements:
    def __init__(self, draft):
        self.draft = draft
        self.values = Expressions(draft)
        self.accesses = self.values.accesses

    def kernel(self):
        d = self.draft
        for _ in range(d.pick(1, 2, 3, 6)):
            self._define()
        for _ in range(d.pick(0, 1, 2, 3)):
            self._statement()
        tiles = [variable for variable in d.variables if variable.kind == "tile"]
        kept = d.pick(0.0, 0.2, 0.6)
        for tile in tiles:
            if tile is tiles[-1] or d.chance(0.9 if self._is_reassigned(tile) else kept):
                self.accesses.store(tile.name, tile.shape, tile.dtype, reuse=0.1)
        return d.finish()

    def _is_reassigned(self, tile):
        targets = (line.partition(" = ")[0].replace(",", " ").split() for line in self.draft.lines)
        return sum(tile.name in names for names in targets) > 1

    def _statement(self):
        d = self.draft
        nests = (6, 1.5, 0.7, 0)[d.depth]
        forms = {
            self._define: 1,
            self._update: 6 if d.depth > 0 else 0,
            self._step: 2 if d.depth > 0 else 0,
            self._swap: 1 if d.depth > 0 else 0,
            self._store: 3,
            self._atomic: 0.7,
            self._for: nests,
            self._while: nests / 4,
            self._if: nests / 2,
            self._return: 1 if d.depth == 0 else 0,
        }
        d.weighted(forms)()

    def _body(self):
        for _ in range(self.draft.pick(1, 2, 2, 3)):
            self._statement()

    def _define(self):
        d = self.draft
        shape, dtype = d.shape(), d.dtype()
        d.define(self.values.expression(shape, dtype, d.pick(0, 1, 2, 2, 3)), "tile", shape, dtype)

    def _some_tile(self):
        d = self.draft
        return d.find("tile", shape=d.shape(), dtype=d.dtype()) or d.find("tile")

    def _update(self):
        d, values, tile = self.draft, self.values, self._some_tile()
        name, shape, dtype, depth = tile.name, tile.shape, tile.dtype, d.pick(0, 1, 2)
        pointer = d.find("pointer", "block", shape=shape, dtype=dtype)
        if d.has_dots and len(shape) > 1 and dtype in ("float32", "int32") and d.chance(0.7):
            factors = values.factors(shape, dtype, depth)
            new = f"tl.dot({factors}, {d.pick(name, name, f'{name} * 2')}, out_dtype=tl.{dtype})"
            new = d.pick(new, new, f"{name} + tl.dot({factors})")
        elif pointer and dtype != "int1" and d.chance(0.7):
            new = f"{name} + {self.accesses.load_through(pointer.name, pointer.kind, shape, dtype)}"
        elif shape and d.chance(0.15):
            new = values.inserted(name, shape, dtype, depth)
        elif d.chance(0.7):
            new = values.combined(name, shape, dtype, depth)
        else:
            new = values.expression(shape, dtype, depth)
        d.emit(f"{name} = {new}")

    def _define_carried(self):
        d, tile = self.draft, self._some_tile()
        shape, dtype = tile.shape, tile.dtype
        for _ in range(d.pick(0, 1, 2, 3)):
            if d.chance(0.25):
                d.define(d.pick(0, 3, distinct(self.values.count())), "count")
            elif shape and dtype != "int1" and d.chance(0.3):
                d.define(self.accesses.input_block(shape, dtype), "block", shape, dtype)
            else:
                d.define(self.accesses.input_pointers(shape, dtype), "pointer", shape, dtype)

    def _step(self):
        d = self.draft
        carried = d.find("pointer", "block", "count")
        if not carried:
            return self._update()
        name, shape = carried.name, carried.shape
        if carried.kind == "count":
            d.emit(f"{name} = ({name} + {d.pick(1, 2, self.values.count())}) % 11")
        elif carried.kind == "block":
            d.emit(f"{name} = tl.advance({name}, {listed(d.pick(0, -1, 2, n) for n in shape)})")
        elif d.chance(0.2):
            d.emit(f"{name} += {self.values.operand(shape, 'int32', 0)} % 50")
        else:
            d.emit(f"{name} += {d.pick(d.number(d.pick(-7, 16, 33)), self.values.count())}")

    def _swap(self):
        d = self.draft
        first = d.find("tile", "count", "pointer")
        alike = (d.find(first.kind, shape=first.shape, dtype=first.dtype) for _ in range(3))
        names = list(dict.fromkeys([first.name, *(variable.name for variable in alike)]))
        d.emit(f"{', '.join(names)} = {', '.join(names[1:] + names[:1])}")

    def _store(self):
        tile = self._some_tile()
        value = self.values.tile(tile.shape, tile.dtype, self.draft.pick(0, 1, 2))
        self.accesses.store(value, tile.shape, tile.dtype)

    def _atomic(self):
        tile = self._some_tile()
        if tile.dtype in ("int1", "bfloat16"):
            return self._store()
        self.accesses.atomic(tile.name, tile.shape, tile.dtype)

    def _trips(self):
        d = self.draft
        return d.pick(d.number(d.pick(0, 1, 2, 3, 3, 4, 5, 7)), f"({self.values.count()} + 2) % 4")

    def _for(self):
        d = self.draft
        self._define_carried()
        counter, trips = d.name("i"), self._trips()
        bounds = d.pick(trips, trips, f"1, {trips} * 2, {d.number(2)}", f"{trips}, 0, -1")
        with d.block(f"for {counter} in range({bounds}):"):
            d.variables.append(Variable(counter, "counter"))
            self._body()
            if d.chance(0.7):
                self._step()

    def _while(self):
        d = self.draft
        self._define_carried()
        counter = d.define(self._trips(), "counter").name
        with d.block(f"while {counter} > 0:"):
            self._body()
            d.emit(f"{counter} -= 1")

    def _if(self):
        d = self.draft
        with d.block(f"if {self.values.condition()}:"):
            self._body()
        if d.chance(0.5):
            with d.block("else:"):
                self._body()

    def _return(self):
        with self.draft.block(f"if {self.values.condition()}:"):
            if self.draft.chance(0.5):
                self._store()
            self.draft.emit("return")


def generate(seed):
    """Returns the first kernel from this seed whose result is well defined."""
    for attempt in itertools.count():
        case = Statements(Draft(random.Random(f"{seed}/{attempt}"))).kernel()
        try:
            _ = case.expected
        except UndefinedError:
            continue
        return case
