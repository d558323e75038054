"""Generates statements that move elements: views, copies, gathers, scatters and in-place writes."""

import torch

from random_programs.draft import HALVES, require
from random_programs.elementwise import arange, index_arithmetic, integer, is_integer, mask_for


def _subscript(dim, text):
    return f"[{':, ' * dim}{text}]"


def _slice(draft):
    start, end = draft.choice("", "", 1, 2, -3), draft.choice("", "", -1, 5, 200)
    return f"{start}:{end}:{draft.choice('', '', 2, 3)}"


def view(draft, x=None):
    x = x or draft.pick(exact=False)
    dim, other = draft.dim(x), draft.dim(x)
    order = draft.random.sample(range(x.rank), x.rank)
    factor = draft.choice(2, 2, 3, 4, 6)
    forms = (
        f".permute({order})",
        f".transpose({dim}, {other})",
        _subscript(dim, _slice(draft)),
        _subscript(dim, _slice(draft)),
        f".select({dim}, {draft.choice(0, 1, -1)})",
        f".unsqueeze({dim})",
        f".unsqueeze(0).expand({factor}, *{x}.shape)",
        f".flatten({min(dim, other)}, {max(dim, other)})",
        f".unflatten({dim}, {draft.choice((factor, -1), (-1, factor))})",
        f".reshape({draft.choice((factor, -1), (-1, factor), (-1,))})",
        f".reshape({x}.shape[::-1])",
        f".unfold({dim}, {factor}, {draft.choice(1, 2, 3)})",
        f".diagonal({draft.choice(0, 1, -1)}, {dim}, {other})",
        f".chunk(2, {dim})[{draft.choice(0, 1)}]",
    )
    return draft.let(f"{x}{draft.choice(*forms)}")


def reinterpretation(draft):
    x = draft.pick(lambda x: x.dtype != torch.bool and x.max_abs < 1e30)
    # The sign of a zero that `maximum` or `%` gives depends on the host's CPU.
    require(x.is_integer or x.name in draft.inputs)
    dtype = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int32}[x.dtype.itemsize]
    return draft.let(f"{x}.view({draft.choice(dtype, dtype, torch.uint8)})")


def rearrangement(draft):
    x = draft.pick(exact=False)
    dim, shift = draft.dim(x), draft.choice(1, 2, -1, -5, 7)
    margins = [draft.choice(0, 1, 2, 3, -1) for _ in range(2 * draft.random.randint(1, x.rank))]
    mode = draft.choice("reflect", "replicate", "circular")
    forms = (
        f"{x}.flip({dim})",
        f"{x}.roll({shift}, {dim})",
        f"{x}.roll({shift})",
        f"{x}.repeat({[draft.choice(1, 1, 2, 3) for _ in range(x.rank)]})",
        f"{x}.repeat_interleave({draft.choice(2, 3)}, {dim})",
        f"{x}.{draft.choice('tril', 'triu')}({shift})",
        f"F.pad({x}, {margins}, value={draft.choice(0, 1, 3)})",
        f"F.pad({x}[None], {[abs(margin) for margin in margins]}, mode='{mode}')",
        f"F.interpolate({x}[None, None], scale_factor={draft.choice(2, 3)})",
        f"{x}.contiguous()",
        f"{x}.clone()",
    )
    return draft.let(draft.choice(*forms))


def view_of_padding(draft):
    """Adds a view of a padded tensor, whose loads have masks over several axes or on data."""
    x = draft.pick(lambda x: x.rank > 0, exact=False)
    padded = draft.let(f"F.pad({x}, {[draft.choice(0, 1, 3) for _ in range(2 * x.rank)]})")
    return draft.choice(view, view, gather)(draft, padded)


def concatenation(draft):
    x = draft.pick(exact=False)
    dim = draft.dim(x)
    y = draft.partner(x, lambda y: y.shapes == x.shapes and y.dtype == x.dtype, dtype=x.dtype)
    if draft.chance(0.25):
        return draft.let(f"torch.stack([{x}, {y}], {draft.choice(dim, -1)})")
    parts = [x.name, f"{y}{_subscript(dim, _slice(draft))}", f"{x}.flip({dim})"]
    return draft.let(f"torch.cat([{', '.join(draft.random.sample(parts, k=2))}, {y}], {dim})")


def _indices(draft, x, dim, *, may_be_negative=False):
    """Adds a vector of positions along `dim`, from data or from arithmetic on an `arange`."""
    require(x.shortest(dim) > 0)
    if draft.chance(0.5):
        source = index_arithmetic(draft)
    else:
        source = draft.pick(is_integer, dtype=torch.int64)
    size = f"{x}.shape[{dim}]"
    forms = [f"{{}} % {size}", f"{{}}.clamp(0, {size} - 1)"]
    if may_be_negative:
        forms += [f"torch.fmod({{}}, {size})", f"{{}} % {size} - {size}"]
    flat = f"{source}.flatten()[:{draft.choice(5, 40, 300)}].long()"
    return draft.let(draft.choice(*forms).format(flat))


def _distinct_indices(draft, x, dim):
    """Adds indices with no repeats, since the order of two writes to one element is undefined."""
    index, size = arange(draft, x, dim), f"{x}.shape[{dim}]"
    if draft.chance(0.4):
        keys = draft.input(torch.int64, index.shapes)
        return draft.let(f"{keys}.argsort(stable=True)[{_slice(draft)}]")
    forms = (f"({index} + 3) % {size}", f"{size} - 1 - {index}", f"{index}[{_slice(draft)}]")
    return draft.let(draft.choice(*forms))


def _source(draft, x, dim, index):
    """Returns values for the slices of `x` that `index` picks."""
    shapes = tuple(
        (*shape[:dim], length, *shape[dim + 1 :])
        for shape, (length,) in zip(x.shapes, index.shapes, strict=True)
    )
    found = [y for y in draft.variables.values() if (y.shapes, y.dtype) == (shapes, x.dtype)]
    found = [y for y in found if not y.error]
    if found and draft.chance(0.6):
        return draft.let(f"{draft.choice(*found)}.clone()")
    return draft.input(x.dtype, shapes, "small")


def _spread(draft, index, dim, like):
    """Expands an index vector to the form that `gather` and `scatter` take."""
    shape = [-1 if each == dim else 1 for each in range(like.rank)]
    sizes = ", ".join("-1" if each == dim else f"{like}.shape[{each}]" for each in range(like.rank))
    return draft.let(f"{index}.reshape({shape}).expand({sizes})")


def gather(draft, x=None):
    x = x or draft.pick(exact=False)
    dim = draft.dim(x)
    match draft.choice("subscript", "subscript", "pair", "select", "gather", "embedding"):
        case "subscript":
            index = _indices(draft, x, dim, may_be_negative=True)
            return draft.let(f"{x}{_subscript(dim, f'{index}' + draft.choice('', '.int()'))}")
        case "pair":
            require(x.rank > 1)
            rows, columns = (_indices(draft, x, each, may_be_negative=True) for each in (0, -1))
            return draft.let(f"{x}[{rows}[:, None], ..., {columns}]")
        case "select":
            return draft.let(f"{x}.index_select({dim}, {_indices(draft, x, dim)})")
        case "gather":
            return draft.let(
                f"{x}.gather({dim}, {_spread(draft, _indices(draft, x, dim), dim, x)})"
            )
    require(x.rank == 2)
    return draft.let(f"F.embedding({_indices(draft, x, 0)}, {x})")


def scatter(draft):
    x = draft.pick(lambda x: x.dtype not in HALVES)
    dim, adds = draft.dim(x), draft.chance(0.5)
    index = _indices(draft, x, dim) if adds else _distinct_indices(draft, x, dim)
    source = _source(draft, x, dim, index)
    if draft.chance(0.5):
        call = f"index_{'add' if adds else 'copy'}({dim}, {index}, {source})"
    else:
        spread = _spread(draft, index, dim, source)
        call = f"{'scatter_add' if adds else 'scatter'}({dim}, {spread}, {source})"
    return draft.let(f"{x}.{call}", rounds=adds, terms=index.shortest(0) if adds else 1)


def write_in_place(draft):
    x = draft.pick(lambda x: x.rank > 0)
    # PyTorch copies the whole storage to make a write to part of it functional.
    if x.is_far and (x.name not in draft.inputs or draft.has_gradients):
        x = draft.let(f"{x}.clone()")
    if not x.is_far and draft.chance(0.4):
        x = view(draft, draft.let(f"{x}.clone()") if draft.has_gradients else x)
    dim = draft.dim(x)
    kinds = ["fill", "copy", "put", "put"]
    if x.is_integer or x.dtype == torch.float32:
        kinds += ["arithmetic", "arithmetic"]
    if x.is_integer:
        kinds.append("accumulate")
    if not x.is_far:
        kinds.append("slice")
    match draft.choice(*kinds):
        case "fill":
            draft.mutate(x, f"{{}}.masked_fill_({mask_for(draft, x)}, 1)")
        case "copy":
            y = draft.partner(x, lambda y: x.is_float or not y.is_float)
            require(x.dtype not in HALVES or not y.is_integer or y.max_abs <= 2**24)
            draft.mutate(x, f"{{}}.copy_({y}.clone())")
        case "put":
            index = _distinct_indices(draft, x, dim)
            place = _subscript(dim, f"{index}" + draft.choice("", f" - {x}.shape[{dim}]"))
            draft.mutate(x, f"{{}}{place} = {_source(draft, x, dim, index)}")
        case "accumulate":
            index = _indices(draft, x, dim)
            draft.mutate(x, f"{{}}.index_add_({dim}, {index}, {_source(draft, x, dim, index)})")
        case "slice":
            early, late = _subscript(dim, ":-1"), _subscript(dim, "1:")
            forms = (
                f"{{}}{late} = {x}{early}.clone()",
                f"{{}}{_subscript(dim, _slice(draft))} = 1",
            )
            draft.mutate(x, draft.choice(*forms, f"{{}}{_subscript(dim, -1)} = 0"))
        case "arithmetic":
            y = draft.partner(x, lambda y: y.dtype == x.dtype, dtype=x.dtype)
            number = integer(draft, x.dtype) if x.is_integer else "1.5"
            operand = draft.choice(f"{y}.clone()", f"{x}.flip({dim})", number)
            draft.mutate(x, f"{{}}.{draft.choice('add', 'sub', 'mul')}_({operand})")
