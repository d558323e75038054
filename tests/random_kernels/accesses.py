"""Writes addresses, masks, loads, stores and atomics."""

import math

from random_kernels.tiles import INTEGERS


def along(axis, shape, vector=None):
    """Returns the source that lays a vector, by default the lane numbers, along one axis."""
    vector = vector or f"tl.arange(0, {shape[axis]})"
    key = ", ".join(":" if each == axis else "None" for each in range(len(shape)))
    return vector if len(shape) == 1 else f"{vector}[{key}]"


def listed(items):
    return f"({', '.join(map(str, items))},)"


class Accesses:
    """Generates memory accesses.

    Inputs are only read, and each program has its own output range.
    """

    def __init__(self, draft, values):
        self.draft, self.values = draft, values
        # maps each output to the argument that holds the length of a program's range
        self._outputs = {}

    def _is_irregular(self):
        return self.draft.chance(self.draft.irregularity)

    def _layout(self, shape, may_overlap):
        """Returns random strides, the first lane's offset, and a length that holds every lane."""
        d = self.draft
        order = list(reversed(range(len(shape))))
        if d.chance(0.25):
            d.rng.shuffle(order)
        strides, first = [0] * len(shape), d.pick(0, 0, 0, 1, 5)
        length = d.pick(2, 3) if self._is_irregular() else 1
        for axis in order:
            strides[axis] = length
            if self._is_irregular() and d.chance(0.5):
                strides[axis] = d.pick(0, 1, -length) if may_overlap else -length
            first -= min(strides[axis], 0) * (shape[axis] - 1)
            length = length * shape[axis] + d.pick(0, 0, 0, 1, 8)
        return strides, first, length + 5

    def _lane_numbers(self, axis, shape, may_repeat):
        d, n = self.draft, shape[axis]
        lanes = f"tl.arange(0, {n})"
        if not (self._is_irregular() and d.chance(0.6)):
            return f"{lanes}.to(tl.int64)" if d.chance(0.1) else lanes
        if may_repeat and d.chance(0.7):
            loaded = self.values.tile((n,), d.pick("int32", "int64"), 1)
            return d.pick(f"(({loaded} & 255) % {n})", f"({lanes} // 2)", f"tl.minimum({lanes}, 2)")
        step = d.pick(*(step for step in (1, 3, 5, 7, 11) if math.gcd(step, n) == 1))
        return f"(({lanes} * {step} + {self.values.count()}) % {n})"

    def _pointers(self, base, shape, strides, may_repeat):
        d = self.draft
        terms = [
            f"{along(axis, shape, self._lane_numbers(axis, shape, may_repeat))} * {d.number(step)}"
            for axis, step in enumerate(strides)
        ]
        if (
            terms
            and not any("int64" in term or "& 255" in term for term in terms)
            and d.chance(0.4)
        ):
            return f"{base} + ({' + '.join(terms)})"
        return " + ".join([base, *terms])

    def _input(self, shape, dtype):
        d = self.draft
        known = [n for n, (held, _) in d.tensors.items() if held == dtype and n.startswith("x")]
        tensor = d.pick(*known) if known and d.chance(0.6) else d.tensor("x", dtype)
        strides, first, _ = self._layout(shape, may_overlap=True)
        return f"{tensor} + {first} + {self.values.count()} * {d.pick(1, 16, 37)}", strides

    def _output(self, shape, dtype, reuse):
        d = self.draft
        known = [name for name in self._outputs if d.tensors[name][0] == dtype]
        tensor = d.pick(*known) if known and d.chance(reuse) else d.tensor("y", dtype)
        length_name = self._outputs.setdefault(tensor, f"{tensor}_length")
        strides, first, length = self._layout(shape, may_overlap=False)
        base = f"{tensor} + pid * {length_name} + {first}"
        if d.depth and d.chance(0.7):
            base += f" + {self.values.count()} % 4 * {length}"
            length *= 4
        d.scalars[length_name] = max(d.scalars.get(length_name, 0), length)
        return base, strides

    def input_pointers(self, shape, dtype):
        base, strides = self._input(shape, dtype)
        pointers = self._pointers(base, shape, strides, may_repeat=True)
        if self._is_irregular() and self.draft.chance(0.3):
            pointers += f" + ({self.values.tile(shape, 'int32', 1)} % 50)"
        return pointers

    def _block(self, base, shape, strides, offsets):
        d = self.draft
        bounds = listed(d.number(max(1, n + d.pick(-3, -1, 0, 5, 40))) for n in shape)
        order = tuple(reversed(range(len(shape))))
        steps = listed(map(d.number, strides))
        return f"tl.make_block_ptr({base}, {bounds}, {steps}, {listed(offsets)}, {shape}, {order})"

    def input_block(self, shape, dtype):
        base, strides = self._input(shape, dtype)
        offsets = [self.draft.pick(0, 0, -2, self.values.count()) for _ in shape]
        return self._block(base, shape, strides, offsets)

    def _checked_axes(self, shape):
        return tuple(axis for axis in range(len(shape)) if self.draft.chance(0.7))

    def _bound(self, shape):
        d = self.draft
        axis = d.rng.randrange(len(shape))
        n, lanes = shape[axis], f"tl.arange(0, {shape[axis]})"
        if d.chance(0.4):
            lanes = f"({lanes} + {self.values.count()})"
        test = d.pick("<", "<", "<", "<", "<=", ">=", "==" if d.chance(0.2) else "<")
        if self._is_irregular():
            test = d.pick(">", "!=")
        limit = d.rng.randint(n // 2, n + 2) if "<" in test else d.rng.randint(-1, n // 2)
        if d.chance(0.3):
            return along(axis, shape, f"({lanes} {test} {d.number(limit)})")
        return f"({along(axis, shape, lanes)} {test} {d.number(limit)})"

    def mask(self, shape):
        d = self.draft
        if not shape or d.chance(0.1):
            return f"({self.values.condition()})"
        if self._is_irregular():
            if d.chance(0.5):
                return self.values.tile(shape, "int1", 1)
            return f"({self._bound(shape)} | {self.mask(shape)})"
        return (
            f"({self._bound(shape)} & {self.mask(shape)})" if d.chance(0.4) else self._bound(shape)
        )

    def _maybe_mask(self, shape):
        return f", mask={self.mask(shape)}" if self.draft.chance(0.5) else ""

    def load(self, shape, dtype):
        d = self.draft
        carried = d.find("pointer", "block", shape=shape, dtype=dtype) if d.chance(0.7) else None
        if carried:
            return self.load_through(carried.name, carried.kind, shape, dtype)
        if shape and dtype != "int1" and d.chance(0.12):
            return self.load_through(self.input_block(shape, dtype), "block", shape, dtype)
        if d.chance(0.25) and any(d.tensors[name][0] == dtype for name in self._outputs):
            base, strides = self._output(shape, dtype, reuse=1)
            pointers = self._pointers(base, shape, strides, may_repeat=False)
        else:
            pointers = self.input_pointers(shape, dtype)
        return self.load_through(pointers, "pointer", shape, dtype)

    def load_through(self, pointer, kind, shape, dtype):
        d = self.draft
        if kind == "block":
            axes = self._checked_axes(shape)
            checks = f', boundary_check={axes}, padding_option="zero"' if axes else ""
            return f"tl.load({pointer}{checks})"
        mask = self._maybe_mask(shape)
        if mask and d.chance(0.6):
            is_tile = dtype != "int1" and self._is_irregular()
            other = self.values.tile(d.pick(shape, ()), dtype, 0) if is_tile else d.pick(0, 1, 2)
            mask += f", other={other}"
        return f"tl.load({pointer}{mask})" + (" != 0" if dtype == "int1" else "")

    def store(self, value, shape, dtype, reuse=0.3):
        d = self.draft
        base, strides = self._output(shape, dtype, reuse)
        if shape and dtype != "int1" and d.chance(0.12):
            block = self._block(base, shape, strides, [0] * len(shape))
            d.emit(f"tl.store({block}, {value}, boundary_check={self._checked_axes(shape)})")
        else:
            pointers = self._pointers(base, shape, strides, may_repeat=False)
            d.emit(f"tl.store({pointers}, {value}{self._maybe_mask(shape)})")

    def atomic(self, value, shape, dtype):
        d = self.draft
        name = d.pick("add", "add", "max", "min", "xor" if dtype in INTEGERS else "add")
        if d.chance(0.3):
            base, strides = self._output(shape, dtype, reuse=0.5)
            pointers = self._pointers(base, shape, strides, may_repeat=False)
            d.define(f"tl.atomic_{name}({pointers}, {value})", "tile", shape, dtype)
        else:
            strides, first, _ = self._layout(shape, may_overlap=True)
            pointers = self._pointers(f"{d.tensor('z', dtype)} + {first}", shape, strides, True)
            d.emit(f"tl.atomic_{name}({pointers}, {value}{self._maybe_mask(shape)})")
