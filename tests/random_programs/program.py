"""A program is one PyTorch function, with the inputs for each call of it."""

import dataclasses
import math
import re

import torch

HEADER = "import torch\nimport torch.nn.functional as F\n\n\n"
FAR = 2**23  # only strides that are meant to overflow int32 offsets ("far" ones) exceed this
_SPECIAL_FLOATS = (0.0, math.inf, -math.inf, math.nan, 1e30, -1e-30, 70000.0)


@dataclasses.dataclass(frozen=True)
class Input:
    """A recipe for an argument. It has a shape and strides for each call."""

    dtype: torch.dtype
    contents: str  # small, eighths, normal, or extreme
    seed: int
    shapes: tuple[tuple[int, ...], ...]
    strides: tuple[tuple[int, ...], ...]
    offset: int = 0

    def values(self, call):
        shape, dtype = self.shapes[call], self.dtype
        seeded = torch.Generator().manual_seed(self.seed + call)
        # These are built from integers, since the values of `randn` depend on the host's CPU.
        small = torch.randint(-20, 21, shape, generator=seeded)
        bits = torch.randint(-(2**63), 2**63 - 1, shape, generator=seeded)
        if dtype == torch.bool:
            return small > 0
        if not dtype.is_floating_point:
            if self.contents == "extreme":
                return (bits >> torch.randint(0, 48, shape, generator=seeded)).to(dtype)
            return (small if dtype.is_signed else small.abs()).to(dtype)
        if self.contents == "eighths":
            return (small / 8).to(dtype)
        if self.contents == "small":
            return small.to(dtype)
        values = small / 16 + (bits >> 43) / 2**20
        if self.contents == "extreme":
            special = torch.tensor(_SPECIAL_FLOATS)[bits % len(_SPECIAL_FLOATS)]
            values = torch.where(small > 16, special, values)
        return values.to(dtype)

    def tensor(self, call, device):
        """Makes the tensor. Only its elements are written, so a huge storage takes few pages.

        With no device, it is for the reference. Some of the CPU's libraries hold strides in int32,
        so there a far stride is shortened, keeping its gap and its alignment.
        """
        shape, strides = self.shapes[call], self.strides[call]
        if device is None:
            strides = [min(stride, FAR + stride % 64) for stride in strides]
        span = sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True))
        storage = torch.empty(self.offset + span + 1, dtype=self.dtype, device=device)
        if span < FAR:
            storage.fill_(77)  # so that a read between the elements is wrong in a repeatable way
        # Without `detach`, it would be a view, whose base PyTorch may copy whole.
        tensor = storage.as_strided(shape, strides, self.offset).detach()
        return tensor.copy_(self.values(call))


@dataclasses.dataclass(frozen=True)
class Program:
    inputs: dict[str, Input]
    body: tuple[str, ...]
    outputs: dict[str, float]  # the largest difference from eager mode that rounding explains
    calls: int  # with more than one, it is compiled for dynamic shapes
    gradient_tolerance: float | None  # as a share of the largest element; None for no gradients

    @property
    def source(self):
        lines = [f"def program({', '.join(self.inputs)}):", *self.body]
        return HEADER + "\n    ".join([*lines, f"return [{', '.join(self.outputs)}]"]) + "\n"

    @property
    def has_far_inputs(self):
        layouts = [strides for each in self.inputs.values() for strides in each.strides]
        return any(stride > FAR for strides in layouts for stride in strides)

    def without_unused_inputs(self):
        words = set(re.findall(r"\w+", " ".join(self.body)))
        inputs = {name: each for name, each in self.inputs.items() if name in words}
        return dataclasses.replace(self, inputs=inputs)

    def function(self):
        namespace = {}
        exec(compile(self.source, "<program>", "exec"), namespace)
        return namespace["program"]

    def results(self, function, call, device):
        """Makes one call, and returns its outputs, its arguments and any gradients, by name."""
        args = {name: each.tensor(call, device) for name, each in self.inputs.items()}
        leaves = {}
        if self.gradient_tolerance is not None:
            leaves = {name: arg for name, arg in args.items() if arg.is_floating_point()}
        for leaf in leaves.values():
            leaf.requires_grad_()
        outputs = dict(zip(self.outputs, function(*args.values()), strict=True))
        results = args | outputs
        if roots := [output for output in outputs.values() if output.requires_grad]:
            seeded = torch.Generator().manual_seed(call)
            weights = [
                torch.randint(-4, 5, root.shape, generator=seeded).to(root) for root in roots
            ]
            gradients = torch.autograd.grad(
                roots, list(leaves.values()), weights, materialize_grads=True
            )
            names = (f"{name}.grad" for name in leaves)
            results |= dict(zip(names, gradients, strict=True))
        return {name: result.detach().cpu() for name, result in results.items()}

    def __str__(self):
        notes = [f"# {name}: {each}" for name, each in self.inputs.items()]
        if self.gradient_tolerance is not None:
            notes.append("# with gradients")
        return self.source + "\n" + "\n".join(notes)
