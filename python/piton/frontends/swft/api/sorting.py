"""Implements SWFT's sorting operations, which sort in descending order.

They work on records of 8 floats, with the key in slot 4 and a payload in slot 5.
"""

from __future__ import annotations

from piton.frontends.swft import trace
from piton.frontends.swft.api.checks import constant_extent, operand
from piton.frontends.swft.api.moves import insert_to_gm, slice_to_ub
from piton.frontends.swft.api.vector import vcadd, vcmpvs, vector_dup, where
from piton.frontends.swft.dtypes import FLOATS
from piton.frontends.swft.errors import rule_error
from piton.frontends.swft.extents import Extent, integer
from piton.frontends.swft.regions import counted_loop
from piton.frontends.swft.scalar import Scalar, as_scalar
from piton.frontends.swft.tensor import Tensor, require_same

__all__ = ["mgr_sort", "vconcat", "vextract", "vmrgsort4", "vsort16"]

_RECORD = 8
_KEY, _PAYLOAD, _TAG = 4, 5, 6
_RUN = 16
_WAYS = 4
_CHUNK = 256  # records that `mgr_sort` takes from each run at a time


def _records(op: str, given: Tensor, multiple: int = 1) -> Tensor:
    tensor = operand(op, given, FLOATS)
    constant_extent(op, tensor, -1)
    if tensor.dims[-1] % (multiple * _RECORD):
        raise rule_error(
            "shape",
            f"{op} takes a multiple of {multiple * _RECORD} elements, not {tensor}",
            f"Make the records with vconcat, from a multiple of {_RUN} keys.",
        )
    return tensor


def _slot(records: Tensor, slot: int) -> Tensor:
    count = records.size // _RECORD
    table = records.reinterpreted(shape=[count, _RECORD], multi_core=False)
    return table.box([0, slot], [count, 1])


def _field(records: Tensor, slot: int) -> Tensor:
    shape = [*records.extents[:-1], records.bounds[-1] // _RECORD]
    return (
        _slot(records, slot)
        .moved_to("UB")
        .reinterpreted(shape=shape, multi_core=records.multi_core)
    )


def vconcat(src0: Tensor, src1: Tensor | None = None) -> Tensor:
    keys = operand("vconcat", src0, FLOATS)
    fields = [keys] if src1 is None else [keys, operand("vconcat", src1, FLOATS)]
    require_same("dtype", "vconcat", *fields)
    if fields[-1].size != keys.size:
        raise rule_error(
            "shape", f"vconcat has {keys} and {src1}", "Give one payload for each key."
        )
    result = Tensor.derived(keys, shape=[*keys.extents[:-1], keys.bounds[-1] * _RECORD])
    result.fill(trace.Value(keys.dtype, constant=0))
    for slot, field in enumerate(fields, _KEY):
        _slot(result, slot).write(field.reinterpreted(shape=[keys.size, 1], multi_core=False))
    return result


def vextract(src: Tensor) -> tuple[Tensor, Tensor]:
    records = _records("vextract", src)
    return _field(records, _KEY), _field(records, _PAYLOAD)


def vsort16(src0: Tensor) -> Tensor:
    result = Tensor.derived(_records("vsort16", src0, _RUN))
    trace.emit("sort_runs", result.use(), src0.use(), run_length=_RUN)
    return result


def vmrgsort4(
    src0: Tensor,
    src1: Tensor | None = None,
    src2: Tensor | None = None,
    src3: Tensor | None = None,
    len0: Extent | None = None,
    len1: Extent | None = None,
    len2: Extent | None = None,
    len3: Extent | None = None,
    rep: int = 1,
    all_local: bool = True,
) -> Tensor:
    """Merges sorted lists of `len0`... records. Unless `all_local`, it stops when one runs out."""
    if not isinstance(rep, int) or rep < 1:
        raise rule_error("argument", f"rep is {rep!r}", "Give a positive integer.")
    operand("vmrgsort4", src0, FLOATS)
    operands: list[trace.Value] = []
    total = 0
    for given, length in zip((src0, src1, src2, src3), (len0, len1, len2, len3), strict=True):
        if given is None:
            break
        require_same("dtype", "vmrgsort4", src0, _records("vmrgsort4", given))
        held = given.size // _RECORD
        count = held // rep if length is None else integer(length)
        if given.size != given.bounds[-1] or (
            isinstance(count, int) and not 0 <= count * rep <= held
        ):
            raise rule_error(
                "shape",
                f"{given} is not one list of {rep} x {count} records",
                f"Give one row, and count records of {_RECORD} elements.",
            )
        total += count * rep if isinstance(count, int) else held
        operands += [given.use(), as_scalar(count, "INT32").use()]
    result = Tensor.derived(src0, shape=[*src0.extents[:-1], total * _RECORD])
    trace.emit("merge", result.use(), *operands, repeats=rep, stops_early=not all_local)
    return result


def mgr_sort(
    x_in: Tensor, index_in: Tensor, x_out: Tensor, index_out: Tensor, len: Extent, tiling: Extent
) -> None:
    """Merges up to four sorted runs of `tiling / 4` keys from GM to GM, with `len` keys in all."""
    tensors = [operand("mgr_sort", t, FLOATS, "GM") for t in (x_in, index_in, x_out, index_out)]
    require_same("dtype", "mgr_sort", *tensors)
    dtype = x_in.dtype
    total, run = (as_scalar(integer(n), "INT32").copy() for n in (len, integer(tiling) // _WAYS))
    cursors = [total.min(run * way) for way in range(_WAYS)]
    ends = [total.min(run * (way + 1)) for way in range(_WAYS)]
    one, zero = (vector_dup(Scalar(dtype, value), [_RUN], False) for value in (1, 0))
    # The largest keys overall are among the first of each run. A tag on each record names its run,
    # so that each run's cursor can advance by the number of records taken from it.
    for step in counted_loop((total + _CHUNK - 1) // _CHUNK, None):
        heads, lengths = [], []
        for tag, (cursor, end) in enumerate(zip(cursors, ends, strict=True), 1):
            lengths.append(Scalar("INT32", (end - cursor).min(_CHUNK), tile=_CHUNK))
            heads.append(vconcat(*(slice_to_ub(t, [cursor], lengths[-1:]) for t in tensors[:2])))
            _slot(heads[-1], _TAG).fill(trace.Value(dtype, constant=tag))
        best = vmrgsort4(*heads, *lengths).box([0], [_CHUNK * _RECORD])  # type: ignore[arg-type]
        for target, field in zip(tensors[2:], vextract(best), strict=True):
            insert_to_gm(target, field, [step * _CHUNK], [(total - step * _CHUNK).min(_CHUNK)])
        tags = _field(best, _TAG)
        for tag, cursor in enumerate(cursors, 1):
            taken = vcadd(where(one, zero, vcmpvs(tags, tag, "EQ")), -1).element()
            cursor.load(cursor + taken.astype("INT32"))
