"""Converts OpInfo's samples to plain (args, kwargs), and makes larger ones from them."""

import math

import torch
from torch.utils._pytree import tree_leaves, tree_map

MAX_ELEMENTS = 60_000


def tensors_of(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def converted(sample, old, new):
    """Returns the sample with its tensors and dtype arguments converted from `old` to `new`."""

    def convert(leaf):
        if isinstance(leaf, torch.Tensor):
            return leaf.to(new if leaf.dtype == old else leaf.dtype, copy=True)
        return new if leaf is old else leaf

    return tree_map(convert, sample, is_leaf=_is_size)


def on_npu(sample):
    def move(leaf):
        if isinstance(leaf, torch.Tensor):
            return leaf.npu()
        is_cpu = isinstance(leaf, str | torch.device) and str(leaf) == "cpu"
        return "npu" if is_cpu else leaf

    return tree_map(move, sample, is_leaf=_is_size)


def _is_size(value):
    return isinstance(value, torch.Size)


def originals(info, dtype, exclusions):
    """Returns an op's samples. Some, such as factorisations, must be made in fp32 and converted."""
    for made_in in (dtype, torch.float32):
        torch.manual_seed(0)
        try:
            made = list(info.sample_inputs("cpu", made_in, set_seed=False))
        except (RuntimeError, AssertionError, KeyError):
            continue
        plain = [((sample.input, *sample.args), sample.kwargs) for sample in made]
        dense = [s for s in plain if all(t.layout == torch.strided for t in tensors_of(s))]
        dense = [s for s in dense if not any(excludes(*s) for excludes in exclusions)]
        return dense if made_in == dtype else [converted(s, made_in, dtype) for s in dense]
    return []


def spread(samples, limit):
    """Picks at most `limit` samples, from the end, as the first are often empty or scalar."""
    return samples[:: -max(1, math.ceil(len(samples) / limit))] if limit else samples


def enlargements(function, sample, long_axis):
    """Yields, for each extent in the sample, samples in which axes of that extent are long."""
    tensors = tensors_of(sample)
    for extent in sorted({n for tensor in tensors for n in tensor.shape if n}, reverse=True):
        matching = {t.shape: [i for i, n in enumerate(t.shape) if n == extent] for t in tensors}
        choices = []
        for part in (slice(None), slice(1), slice(-1, None)):  # all such axes, the first, the last
            axes = {shape: found[part] for shape, found in matching.items()}
            if axes not in choices:
                choices.append(axes)
                if (factor := _largest_factor(function, sample, axes, extent, long_axis)) > 1:
                    yield _tiled(sample, axes, extent, factor)


def _largest_factor(function, sample, axes, extent, long_axis):
    """Returns how far the axes can grow, judging by whether and how the op grows when doubled."""
    sizes = []
    for factor in (1, 2):
        tiled = converted(_tiled(sample, axes, extent, factor), torch.float16, torch.float32)
        args, kwargs = converted(tiled, torch.bfloat16, torch.float32)
        try:
            results = function(*args, **kwargs)
        except Exception:
            return 0
        sizes.append([max(t.numel(), 1) for t in tensors_of([args, kwargs, results])])
    factors = [long_axis // extent]
    for small, large in zip(*sizes, strict=False):
        if large > small:
            factors.append(int((MAX_ELEMENTS / small) ** (1 / max(1, math.log2(large / small)))))
    return min(factors)


def _tiled(sample, axes, extent, factor):
    """Repeats the sample along `axes`. Repeated indices make scatters add to one element."""
    shapes = {
        tuple(shape[i:]) for shape, chosen in axes.items() if chosen for i in range(len(shape))
    }

    def tile(leaf):
        if _is_shape(leaf):  # such as layer_norm's normalized_shape
            grows = tuple(leaf) in shapes
            return type(leaf)([n * factor if grows and n == extent else n for n in leaf])
        if not isinstance(leaf, torch.Tensor):
            return leaf
        tiled = leaf.repeat([factor if i in axes[leaf.shape] else 1 for i in range(leaf.dim())])
        if tiled.is_floating_point() and not torch.equal(tiled, tiled.round()):
            tiled = (tiled.float() * (1 - 0.1 * torch.rand(tiled.shape))).to(leaf.dtype)
        return tiled

    return tree_map(tile, sample, is_leaf=_is_shape)


def _is_shape(value):
    return isinstance(value, list | tuple) and bool(value) and all(type(n) is int for n in value)
