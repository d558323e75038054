"""A draft is a program being generated. Each statement runs eagerly, for each call, when added.

So the generator knows every shape and value, and drops a statement that PyTorch refuses. It also
tracks how far rounding may move each variable. Only exact variables reach a discontinuous op, such
as a comparison or a cast to an integer, where the last bit would decide the result.
"""

import dataclasses
import math
import random
import re

import torch

from random_programs.program import FAR, HEADER, Input

INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
FLOATS = (torch.float32, torch.float16, torch.bfloat16)
HALVES = FLOATS[1:]
# This is one op's error, relative to its largest value. The fp32 one allows for long sums.
ROUNDING = {torch.float32: 1e-5, torch.float16: 2**-10, torch.bfloat16: 2**-7}

_MAX_ELEMENTS = 400_000
_MAX_STORAGE_BYTES = 9 * 2**30
_MAX_FAR_ROWS = 40
_SIZES = (2, 2, 3, 3, 4, 4, 5, 6, 6, 7, 8, 8, 9, 12, 16, 17, 24, 33, 64, 70)
_LONG_SIZES = (130, 300, 1000, 4099, 20_011, 70_000, 140_000)


class UnsuitableError(Exception):
    """The statement that was drawn does not suit the variables at hand."""


def require(condition):
    if not condition:
        raise UnsuitableError


@dataclasses.dataclass
class Variable:
    name: str
    tensors: list[torch.Tensor]  # one for each call
    error: float = 0.0  # a bound on the absolute difference that rounding explains

    def __str__(self):
        return self.name

    @property
    def dtype(self):
        return self.tensors[0].dtype

    @property
    def shapes(self):
        return tuple(tuple(tensor.shape) for tensor in self.tensors)

    @property
    def rank(self):
        return self.tensors[0].dim()

    @property
    def is_float(self):
        return self.dtype.is_floating_point

    @property
    def is_integer(self):
        return self.dtype in INTEGERS

    @property
    def max_abs(self):
        """The largest absolute value, which is infinite if there is a NaN."""
        sizes = [tensor.detach().double().abs() for tensor in self.tensors if tensor.numel()]
        maxima = [size.nan_to_num(math.inf, math.inf).max().item() for size in sizes]
        return max(maxima, default=0.0)

    @property
    def is_far(self):
        """Whether it lies in a storage that is too large to copy."""
        return any(each.untyped_storage().nbytes() > FAR * each.itemsize for each in self.tensors)

    @property
    def may_overlap(self):
        """Whether two elements may share an address, as after `expand` or `unfold`."""
        for tensor in self.tensors:
            span = 0
            for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
                if size > 1 and stride <= span:
                    return True
                span += max(size - 1, 0) * stride
        return False

    def shortest(self, dim):
        return min(shape[dim] for shape in self.shapes)


class Draft:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.calls = 2 if self.chance(0.25) else 1
        self.has_gradients = self.chance(0.2)
        self.has_far_inputs = self.chance(0.25)
        self.inputs, self.variables, self.body = {}, {}, []
        self._scopes = [{} for _ in range(self.calls)]
        for scope in self._scopes:
            exec(HEADER, scope)
        # Inputs share a few sizes, so that many of them broadcast together.
        self.sizes = [self.size() for _ in range(3)]
        if self.chance(0.25):
            self.sizes[0] = self.size(_LONG_SIZES)

    def chance(self, probability):
        return self.random.random() < probability

    def choice(self, *options):
        return self.random.choice(options)

    def size(self, options=_SIZES):
        """Returns a random size for each call."""
        if self.chance(0.04):
            return (1,) * self.calls
        return tuple(self.choice(*options) for _ in range(self.calls))

    def dim(self, x):
        require(x.rank > 0)
        return self.random.randrange(x.rank)

    def dtype(self):
        if self.has_gradients and self.chance(0.7):
            return torch.float32
        return self.choice(*INTEGERS, *FLOATS, torch.bool, *[torch.int64, torch.float32] * 3)

    # Variables.

    def input(self, dtype=None, shapes=None, contents=None):
        dtype = dtype or self.dtype()
        if shapes is None:
            sizes = self.random.sample(self.sizes, self.choice(1, 2, 2, 3))
            shapes = tuple(zip(*sizes, strict=True))
        require(all(math.prod(shape) <= _MAX_ELEMENTS for shape in shapes))
        kinds = ["small", "eighths", "normal", "normal"]
        if not (self.has_gradients and dtype.is_floating_point):
            kinds.append("extreme")
        recipe = Input(
            dtype,
            contents or self.choice(*kinds),
            self.random.randrange(2**20),
            shapes,
            self._strides(dtype, shapes),
            offset=self.choice(0, 0, 0, 3),
        )
        name = f"x{len(self.inputs)}"
        tensors = [recipe.tensor(call, None) for call in range(self.calls)]
        for scope, tensor in zip(self._scopes, tensors, strict=True):
            scope[name] = tensor.requires_grad_(self.has_gradients and dtype.is_floating_point)
        self.inputs[name] = recipe
        self.variables[name] = Variable(name, tensors)
        return self.variables[name]

    def _strides(self, dtype, shapes):
        """Returns dense or gapped strides in any order.

        A "far" input spans 2^31 or 2^32 elements.
        """
        inner_first = list(reversed(range(len(shapes[0]))))
        if self.chance(0.3):
            self.random.shuffle(inner_first)
        step, gap = self.choice(1, 1, 1, 1, 1, 2), self.choice(0, 0, 0, 0, 5)
        spans = [s for s in (2**31, 2**32) if s * dtype.itemsize < _MAX_STORAGE_BYTES]
        span = self.choice(*spans) if spans and self.has_far_inputs and self.chance(0.7) else 0
        # With dynamic shapes, the first call often has small strides. Its kernels must not be
        # reused.
        first_far_call = self.random.randrange(self.calls)
        strides = []
        for call, shape in enumerate(shapes):
            each, stride = [0] * len(shape), step
            for dim in inner_first:
                each[dim] = stride
                stride = stride * max(shape[dim], 1) + gap
            if span and shape and call >= first_far_call:
                outer = inner_first[-1]
                if 1 < shape[outer] <= _MAX_FAR_ROWS:
                    each[outer] += span // (shape[outer] - 1) + 1
            strides.append(tuple(each))
        return tuple(strides)

    def pick(self, suits=lambda x: True, *, exact=True, dtype=None):
        """Returns a variable, most often a recent one, or else a new input."""
        found = [x for x in self.variables.values() if not (exact and x.error) and suits(x)]
        if found and self.chance(0.9):
            return self.choice(*found, *found[-3:] * 2, *found[-1:] * 4)
        x = self.input(dtype)
        require(suits(x))
        return x

    def partner(self, x, suits=lambda y: True, *, exact=True, dtype=None):
        """Returns a variable that broadcasts with `x`."""
        found = [
            y
            for y in self.variables.values()
            if not (exact and y.error) and _broadcast(x, y) and suits(y)
        ]
        if found and self.chance(0.7):
            return self.choice(*found)
        kept = [self.chance(0.8) for _ in range(x.rank)]
        shapes = tuple(
            tuple(size if keep else 1 for size, keep in zip(shape, kept, strict=True))
            for shape in x.shapes
        )
        y = self.input(dtype, shapes)
        require(suits(y))
        return y

    # Statements.

    def operands(self, text):
        """Returns the variables whose values the text reads."""
        names = dict.fromkeys(re.findall(r"\b[xv]\d+\b(?!\.shape|\.device|\.numel)", text))
        return [self.variables[name] for name in names]

    def let(self, expression, *, rounds=False, gain=1.0, terms=1):
        """Adds the statement `v = expression`, and bounds the error of `v`.

        `rounds` says that another correct implementation may round differently. The op may multiply
        its operands' errors by `gain`, and each element of its result is a sum of `terms` values.
        """
        try:
            tensors = [eval(expression, scope) for scope in self._scopes]
        except (RuntimeError, IndexError, ValueError, TypeError, ZeroDivisionError) as error:
            raise UnsuitableError from error
        require(all(each.numel() <= _MAX_ELEMENTS and each.dim() <= 5 for each in tensors))
        require(all(each.numel() for each in tensors) or self.chance(0.1))
        result = Variable(f"v{len(self.body)}", tensors)
        require(result.dtype != torch.float64)
        operands = self.operands(expression)
        inherited = gain * sum(operand.error for operand in operands)
        if result.is_float and (rounds or inherited):
            max_abs = max(
                result.max_abs, gain * max(operand.max_abs for operand in operands), 2**-6
            )
            # Overflow is a discontinuity too.
            require(max_abs < 2e4 if result.dtype in HALVES else max_abs < 1e12)
            coarsest = max(ROUNDING.get(each.dtype, 0) for each in (result, *operands))
            result.error = inherited * terms + coarsest * max_abs * math.sqrt(terms)
        for scope, tensor in zip(self._scopes, tensors, strict=True):
            scope[result.name] = tensor
        self.body.append(f"{result} = {expression}")
        self.variables[result.name] = result
        return result

    def mutate(self, target, statement):
        """Adds a statement that writes exact values into `target`, for which it has `{}`."""
        require(not target.error and not target.may_overlap)
        try:
            # A dry run on a copy comes first, so that a refusal leaves nothing half written.
            for scope, tensor in zip(self._scopes, target.tensors, strict=True):
                exec(statement.format("copy"), scope | {"copy": tensor.clone()})
            for scope in self._scopes:
                exec(statement.format(target), scope)
        except (RuntimeError, IndexError, ValueError, TypeError) as error:
            raise UnsuitableError from error
        self.body.append(statement.format(target))


def _broadcast(x, y):
    return all(
        a == b or 1 in (a, b)
        for first, second in zip(x.shapes, y.shapes, strict=True)
        for a, b in zip(first[::-1], second[::-1], strict=False)
    )
