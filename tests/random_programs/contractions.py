"""Generates reductions, scans, matrix products, attention, convolutions and pooling."""

import math

import torch

from random_programs.draft import FLOATS, HALVES, require
from random_programs.elementwise import is_moderate


def _count(x, dims):
    return max(1, *(math.prod(shape[dim] for dim in dims) for shape in x.shapes))


def _dims(draft, x):
    require(x.rank > 0)
    return sorted(draft.random.sample(range(x.rank), draft.choice(1, 1, draft.dim(x) + 1)))


def _float_input(draft, dtype, *sizes):
    """Adds an input. Each size is a number, or a tuple with a number for each call."""
    sizes = [(size,) * draft.calls if isinstance(size, int) else size for size in sizes]
    return draft.input(dtype, tuple(zip(*sizes, strict=True)), draft.choice("normal", "eighths"))


def _sizes(x, dim):
    return tuple(shape[dim] for shape in x.shapes)


def exact_reduction(draft):
    x = draft.pick()
    dims, dim, keep = _dims(draft, x), draft.dim(x), draft.chance(0.5)
    forms = [
        f"{x}.{draft.choice('amax', 'amin', 'any', 'all')}({dims}, {keep})",
        f"{x}.{draft.choice('argmax', 'argmin')}({draft.choice(dim, dim, None)}, {keep})",
        f"{x}.{draft.choice('max', 'min')}({dim}, {keep})[{draft.choice(0, 1)}]",
        f"{x}.count_nonzero({dims})",
    ]
    if not x.is_float:
        forms += [f"{x}.sum({dims}, {keep})"] * 2
        forms += [f"{x}.prod({dim})", f"{x}.sum({dims}, dtype={x.dtype})"]
    return draft.let(draft.choice(*forms))


def float_reduction(draft):
    x = draft.pick(is_moderate, exact=False, dtype=draft.choice(*FLOATS))
    dims, dim, keep = _dims(draft, x), draft.dim(x), draft.chance(0.5)
    match draft.choice("sum", "sum", "mean", "var", "softmax", "norm"):
        case "sum":
            return draft.let(f"{x}.sum({dims}, {keep})", rounds=True, terms=_count(x, dims))
        case "mean":
            return draft.let(
                f"{x}.{draft.choice('mean', 'logsumexp')}({dims}, {keep})", rounds=True
            )
        case "var":
            expression = f"{x}.var({dims}, correction=0, keepdim={keep})"
            return draft.let(expression, rounds=True, gain=4 * x.max_abs + 1)
        case "softmax":
            name = draft.choice("softmax", "log_softmax")
            return draft.let(f"{x}.{name}({dim})", rounds=True, gain=2)
    return draft.let(f"F.layer_norm({x}, {x}.shape[-1:], eps=1.0)", rounds=True, gain=4)


def scan(draft):
    x = draft.pick(exact=False)
    dim = draft.dim(x)
    if not x.error and draft.chance(0.4):
        name = draft.choice("cummax", "cummin")
        return draft.let(f"{x}.{name}({dim})[{draft.choice(0, 1)}]")
    if x.is_float:
        require(is_moderate(x))
        # In 16 bits, the gradient of `logcumsumexp` is mostly rounding error.
        if draft.chance(0.2) and not (draft.has_gradients and x.dtype in HALVES):
            return draft.let(f"{x}.logcumsumexp({dim})", rounds=True, gain=4)
        return draft.let(f"{x}.cumsum({dim})", rounds=True, terms=_count(x, [dim]))
    dtype = draft.choice(None, None, x.dtype)
    return draft.let(f"{x}.{draft.choice('cumsum', 'cumsum', 'cumprod')}({dim}, dtype={dtype})")


def product(draft):
    if draft.chance(0.1):
        x = draft.pick(lambda x: x.dtype == torch.int8 and x.rank == 2, dtype=torch.int8)
        y = draft.input(torch.int8, tuple(zip(_sizes(x, 1), draft.size(), strict=True)))
        # The CPU's kernel saturates on some hosts, and trusts the strides.
        require(max(x.max_abs, y.max_abs) <= 60 and not x.may_overlap)
        return draft.let(f"torch._int_mm({x}, {y})")
    x = draft.pick(is_moderate, exact=False, dtype=draft.choice(*FLOATS))
    require(x.rank > 0)
    k, n = _sizes(x, -1), draft.size()
    match draft.choice("plain", "plain", "batched", "linear", "gram"):
        case "plain":
            expression = f"{x} @ {_float_input(draft, x.dtype, k, n)}"
        case "batched":
            require(x.rank > 2)
            expression = f"{x} @ {_float_input(draft, x.dtype, _sizes(x, -3), k, n)}"
        case "linear":
            weight, bias = _float_input(draft, x.dtype, n, k), _float_input(draft, x.dtype, n)
            expression = f"F.linear({x}, {weight}, {bias})"
        case "gram":
            require(max(math.prod(shape) ** 2 // max(shape[-1], 1) for shape in x.shapes) < 2**24)
            expression = f"{x} @ {x}.transpose(-1, -2)"
    gain = 2 * max(1, *(each.max_abs for each in draft.operands(expression)))
    return draft.let(expression, rounds=True, gain=gain, terms=_count(x, [-1]))


def attention(draft):
    dtype, batch = draft.choice(torch.float32, *FLOATS), draft.size((2, 3))
    heads, group = draft.choice(1, 2), draft.choice(1, 1, 2)
    rows, keys = draft.size((5, 16, 33, 140)), draft.size((3, 16, 45, 270))
    width, value_width = draft.choice(8, 16, 24), draft.choice(16, 16, 5)
    query = _float_input(draft, dtype, batch, heads * group, rows, width)
    key = _float_input(draft, dtype, batch, heads, keys, width)
    value = _float_input(draft, dtype, batch, heads, keys, value_width)
    match draft.choice("plain", "causal", "mask", "bias"):
        case "plain":
            option = "scale=0.2"
        case "causal":
            option = "is_causal=True"
        case "mask":
            option = f"attn_mask={_float_input(draft, torch.bool, rows, keys)}"
        case "bias":
            option = f"attn_mask={_float_input(draft, dtype, batch, 1, 1, keys)}.detach()"
    arguments = f"{query}, {key}, {value}, {option}, enable_gqa={group > 1}"
    return draft.let(f"F.scaled_dot_product_attention({arguments})", rounds=True, gain=2)


def _image(draft, suits, dtype):
    """Returns a batch of images of one or two dimensions."""
    if draft.chance(0.5):
        sizes = [draft.size((5, 8, 9, 12)) for _ in range(draft.choice(1, 2, 2))]
        return _float_input(draft, dtype, draft.size((2, 3)), draft.choice(2, 3, 4, 20), *sizes)
    return draft.pick(lambda x: x.rank in (3, 4) and suits(x), dtype=dtype)


def convolution(draft):
    x = _image(draft, is_moderate, draft.choice(torch.float32, *FLOATS))
    (channels, *others), rank = _sizes(x, 1), x.rank - 2
    require(all(other == channels for other in others) and 0 < channels <= 70)
    groups = draft.choice(1, 1, *(n for n in (2, channels) if channels % n == 0))
    taps, filters = [draft.choice(1, 2, 3) for _ in range(rank)], draft.choice(1, 2, 5)
    stride, padding, dilation = draft.choice(1, 1, 2, 3), draft.choice(0, 1), draft.choice(1, 1, 2)
    options = f"stride={stride}, padding={padding}, dilation={dilation}, groups={groups}"
    if draft.chance(0.25):
        name, sizes = f"conv_transpose{rank}d", (channels, filters)
    else:
        name, sizes = f"conv{rank}d", (filters * groups, channels // groups)
    weight = _float_input(draft, x.dtype, *sizes, *taps)
    bias = _float_input(draft, x.dtype, filters * groups) if draft.chance(0.5) else None
    return draft.let(
        f"F.{name}({x}, {weight}, {bias}, {options})",
        rounds=True,
        gain=max(x.max_abs, weight.max_abs, 1),
        terms=channels * math.prod(taps),
    )


def pooling(draft):
    x = _image(draft, is_moderate, torch.float32)
    window = f"{draft.choice(2, 3)}, {draft.choice(1, 2)}, {draft.choice(0, 1)}"
    window += f", ceil_mode={draft.chance(0.3)}"
    match draft.choice("max", "max", "average", "adaptive"):
        case "max":
            part = draft.choice(0, 1)
            return draft.let(f"F.max_pool2d({x}, {window}, return_indices=True)[{part}]")
        case "average":
            expression = f"F.avg_pool2d({x}, {window}, count_include_pad={draft.chance(0.5)})"
        case "adaptive":
            expression = f"F.adaptive_avg_pool2d({x}, {draft.choice(2, 3)})"
    return draft.let(expression, rounds=True, gain=2)
