"""Writes the lines that compute a value of a wanted shape and dtype."""

import math

from random_kernels.accesses import Accesses, along, listed
from random_kernels.tiles import FLOATS, INTEGERS


def distinct(value, dtype="int32"):
    """Returns a copy of `value`. Stock Triton does not carry a loop variable that is an alias."""
    return f"({value} | {value})" if dtype == "int1" else f"({value} * 1)"


def cast(value, source, dtype):
    """Converts so that the result is defined, and small enough for later sums to be exact."""
    if source == dtype:
        return distinct(value, dtype) if value.isidentifier() else value
    if source in FLOATS and dtype in INTEGERS and dtype not in ("int32", "int64"):
        value = f"tl.minimum(tl.abs({value}), 100.0)"
    elif source in INTEGERS and dtype in FLOATS and source not in ("int8", "uint8"):
        value = f"({value} % 128)"
    return f"({value}).to(tl.{dtype})"


class Expressions:
    """Generates expressions. Each private method of (shape, dtype, depth) makes one form."""

    def __init__(self, draft):
        self.draft = draft
        self.accesses = Accesses(draft, self)

    def count(self):
        d = self.draft
        known = d.find("count", "counter")
        if known and d.chance(0.7):
            return known.name
        if d.chance(0.08):
            return d.define(f"{self.tile((), 'int32', 1)} & 3", "count").name
        return d.pick("pid", "tl.program_id(0)", "tl.program_id(2)", "(pid % 2)")

    def condition(self):
        d = self.draft
        test = d.pick("% 2 == 0", "% 3 != 1", "< 2", "> 0", f"<= {d.number(d.pick(0, 2, 9))}")
        return f"{self.count()} {test}"

    def tile(self, shape, dtype, depth):
        """Returns the name of an existing or new variable of this shape and dtype."""
        d = self.draft
        known = d.find("tile", shape=shape, dtype=dtype)
        if known and d.chance(0.6 if depth <= 0 else 0.3):
            return known.name
        return d.define(self.expression(shape, dtype, depth), "tile", shape, dtype).name

    def expression(self, shape, dtype, depth):
        rank, is_number = len(shape), dtype != "int1"
        if depth <= 0:
            return self.draft.weighted({self._load: 9, self._pattern: 1})(shape, dtype, 0)
        forms = {
            self._load: 3,
            self._arithmetic: 8,
            self._cast: 4,
            self._where: 2,
            self._reduction: (3 if rank else 12) if rank < 3 and is_number else 0,
            self._element: 3 if rank == 0 else 0,
            self._broadcast: 2 if rank > 0 else 0,
            self._normalized: 2 if rank > 1 and is_number else 0,
            self._permutation: 2 if rank > 1 else 0,
            self._reshape: 1 if rank > 0 else 0,
            self._scan: 1 if rank > 0 and is_number else 0,
            self._shuffle: 1 if rank > 0 and is_number else 0,
            self._extract: 1 if rank > 0 else 0,
            self._insert: 1 if rank > 0 else 0,
            self._product: 16 if rank > 1 and is_number and self.draft.has_dots else 0,
        }
        return self.draft.weighted(forms)(shape, dtype, depth - 1)

    def _load(self, shape, dtype, depth):
        return self.accesses.load(shape, dtype)

    def _pattern(self, shape, dtype, depth):
        d = self.draft
        if not shape:
            return f"tl.cast({distinct(self.count())}, tl.{dtype})"
        if d.chance(0.5):
            return f"tl.full({shape}, {d.pick(0, 1)}, tl.{dtype})"
        terms = [f"{along(axis, shape)} * {d.pick(1, 1, 2, -1)}" for axis in range(len(shape))]
        return cast(f"({self.count()} + {' + '.join(terms)})", "int32", dtype)

    def operand(self, shape, dtype, depth):
        """Returns a variable that broadcasts to `shape`."""
        if self.draft.chance(0.25):
            shape = self.draft.pick((), *[tuple(self.draft.pick(1, n) for n in shape)] * 3)
        return self.tile(shape, dtype, depth)

    def combined(self, a, shape, dtype, depth):
        d = self.draft
        b = self.operand(shape, dtype, depth)
        a, b = d.pick((a, b), (b, a))
        forms = [f"{a} & {b}", f"{a} | {b}", f"{a} ^ ~{b}"] if dtype not in FLOATS else []
        if dtype != "int1":
            forms += [f"{a} + {b}", f"{a} + {b}", f"{a} - {b}", f"{a} * {b}", f"{a} * 2 + {b}"]
            forms += [f"tl.{d.pick('minimum', 'maximum')}({a}, {b}).to(tl.{dtype})"]
            forms += [f"tl.abs({a}) - {b}"]
        if dtype in INTEGERS:
            forms += [f"({a} % 100) // (({b} & 3) + 1)"]
            forms += [f"{a} % (({b} & 3) + 2)", f"{a} {d.pick('<<', '>>')} ({b} & 3)"]
        return d.pick(*forms)

    def _arithmetic(self, shape, dtype, depth):
        d = self.draft
        if dtype == "int1" and d.chance(0.7):
            source = d.dtype()
            a, b = self.tile(shape, source, depth), self.operand(shape, source, depth)
            return f"{a} {d.pick('<', '<=', '>', '>=', '==', '!=')} {b}"
        return self.combined(self.tile(shape, dtype, depth), shape, dtype, depth)

    def _cast(self, shape, dtype, depth):
        known = self.draft.find("tile", shape=shape)
        if known and self.draft.chance(0.5):
            return cast(known.name, known.dtype, dtype)
        source = self.draft.dtype()
        return cast(self.tile(shape, source, depth), source, dtype)

    def _where(self, shape, dtype, depth):
        is_box = self.draft.chance(0.5)
        condition = self.accesses.mask(shape) if is_box else self.operand(shape, "int1", depth)
        a, b = self.tile(shape, dtype, depth), self.operand(shape, dtype, 0)
        return f"tl.where({condition}, {a}, {b})"

    def _reduced(self, source, dtype, arguments):
        name = self.draft.pick("sum", "sum", "max", "min")
        if name == "sum" and dtype == "bfloat16":
            source += ".to(tl.float32)"
        return f"tl.{name}({source}{arguments}).to(tl.{dtype})"

    def _reduction(self, shape, dtype, depth):
        d = self.draft
        if not shape and d.chance(0.5):
            return self._reduced(self.tile(d.shape(), dtype, depth), dtype, "")
        axis = d.rng.randint(0, len(shape))
        whole = (*shape[:axis], d.extent(shape), *shape[axis:])
        if d.chance(0.2):
            source = self.tile(whole, d.pick("float32", "float16", "int32", "int8"), depth)
            return cast(f"tl.{d.pick('argmax', 'argmin')}({source}, {axis})", "int32", dtype)
        return self._reduced(self.tile(whole, dtype, depth), dtype, f", {axis}")

    def _normalized(self, shape, dtype, depth):
        source, axis = self.tile(shape, dtype, depth), self.draft.rng.randrange(len(shape))
        return f"{source} - {self._reduced(source, dtype, f', {axis}, keep_dims=True')}"

    def _element(self, shape, dtype, depth):
        whole = self.draft.shape()
        indices = listed(f"{self.count()} % {n}" for n in whole)
        return f"al.get_element({self.tile(whole, dtype, depth)}, {indices})"

    def _broadcast(self, shape, dtype, depth):
        axis = self.draft.rng.randrange(len(shape))
        source = self.tile(shape[:axis] + shape[axis + 1 :], dtype, depth)
        key = ", ".join("None" if each == axis else ":" for each in range(len(shape)))
        expanded = f"{source}[{key}]" if len(shape) > 1 else source
        return f"tl.broadcast_to({expanded}, {shape})"

    def _permutation(self, shape, dtype, depth):
        order = list(range(len(shape)))
        axis = self.draft.rng.randrange(len(shape) - 1)
        order[axis : axis + 2] = axis + 1, axis
        source = self.tile(tuple(shape[each] for each in order), dtype, depth)
        return f"tl.permute({source}, {tuple(order)})"

    def _reshape(self, shape, dtype, depth):
        size = math.prod(shape)
        rows = self.draft.pick(*(n for n in range(1, 65) if size % n == 0))
        source = self.draft.pick((size,), shape[::-1], (rows, size // rows))
        return f"tl.reshape({self.tile(source, dtype, depth)}, {shape})"

    def _scan(self, shape, dtype, depth):
        d = self.draft
        source, axis = self.tile(shape, dtype, depth), d.rng.randrange(len(shape))
        if dtype == "bfloat16":
            source += ".to(tl.float32)"
        call = d.pick(f"cumsum({source}, {axis}", f"associative_scan({source}, {axis}, add")
        return f"tl.{call}, reverse={d.chance(0.3)}).to(tl.{dtype})"

    def _shuffle(self, shape, dtype, depth):
        d = self.draft
        source, other = self.tile(shape, dtype, depth), self.tile(shape, "int32", 0)
        return d.pick(
            f"al.flip({source}, {d.rng.randrange(len(shape))})",
            f"al.sort({source})",
            f"tl.gather({source}, ({other} & 255) % {shape[-1]}, {len(shape) - 1})",
            f"tl.split(tl.join({source}, {source} + 1))[{d.pick(0, 1)}]",
        )

    def _window(self, whole, part):
        d = self.draft
        offsets, strides = [], []
        for outer, inner in zip(whole, part, strict=True):
            strides.append(2 if 2 * inner - 1 <= outer and d.chance(0.3) else 1)
            choices = outer - (inner - 1) * strides[-1]
            offsets.append(d.pick(d.rng.randrange(choices), f"{self.count()} % {choices}"))
        return f"{listed(offsets)}, {part}, {tuple(strides)}"

    def _extract(self, shape, dtype, depth):
        whole, axis = list(shape), self.draft.rng.randrange(len(shape))
        whole[axis] += self.draft.pick(0, 1, 3, shape[axis])
        source = self.tile(tuple(whole), dtype, depth)
        return f"al.extract_slice({source}, {self._window(whole, shape)})"

    def inserted(self, whole, shape, dtype, depth):
        part = tuple(self.draft.pick(n, 1, self.draft.rng.randint(1, n)) for n in shape)
        source = self.tile(part, dtype, depth)
        return f"al.insert_slice({whole}, {source}, {self._window(shape, part)})"

    def _insert(self, shape, dtype, depth):
        return self.inserted(self.tile(shape, dtype, depth), shape, dtype, depth)

    def factors(self, shape, dtype, depth):
        """Returns the source of the two operands of a dot whose result is int32 or float32."""
        d = self.draft
        *batch, m, n = shape
        k = d.extent((*batch, max(m, n)))
        source = "int8" if dtype == "int32" else d.pick("float16", *FLOATS)
        forms = {self._load: 5, self._permutation: 1, self._cast: 2}
        operands = []
        for part in ((*batch, m, k), (*batch, k, n)):
            if d.chance(0.4):
                operands.append(self.tile(part, source, depth))
            else:
                expression = d.weighted(forms)(part, source, depth)
                operands.append(d.define(expression, "tile", part, source).name)
        return ", ".join(operands)

    def _product(self, shape, dtype, depth):
        d = self.draft
        wide = "float32" if dtype in FLOATS else "int32"
        factors = self.factors(shape, wide, depth)
        start = f", {self.tile(shape, wide, depth)}" if d.chance(0.25) else ""
        result = f"tl.dot({factors}{start}, out_dtype=tl.{wide})"
        if d.chance(0.25):
            bias = self.tile(shape[-1:], wide, 0)
            result = f"({result} + {along(len(shape) - 1, shape, bias)})"
        if d.chance(0.25):
            result = d.pick("tl.maximum({0}, 0)", "tl.where({0} > 0, {0}, 0)").format(
                d.define(result, "tile", shape, wide).name
            )
        return cast(result, wide, dtype)
