"""Finds the tokens that a query sees, and their addresses.

A window is the list of candidates that one stage ranks, in ascending order: the blocks between the
first and the last, or the visible tokens of the kept blocks. So the order of indices into a window
is the order of tokens, and only a window's last tile can be ragged.
"""

import triton
import triton.language as tl

from piton.hisa.kernels.portable import Ptr, Tile, gather_integers

# These arguments change from call to call, and must not cause a new compile.
SIZES = ["begin", "end", "per_sequence", "sequences", "max_length", "top_m"]


@triton.jit
def length_of(sequence: int, lengths: Ptr, max_length: int) -> int:
    length = max_length
    if lengths is not None:
        length = tl.minimum(tl.maximum(tl.load(lengths + sequence), 0), max_length)
    return length


@triton.jit
def locate(
    q: int, positions: Ptr, owners: Ptr, lengths: Ptr,
    per_sequence: int, sequences: int, max_length: int,
) -> tuple[int, int]:  # fmt: skip
    """Returns the sequence of query q, and how many of its tokens the query sees."""
    owner = q // per_sequence if owners is None else tl.load(owners + q)
    sequence = tl.minimum(tl.maximum(owner, 0), sequences - 1)
    seen = tl.where(sequence == owner, length_of(sequence, lengths, max_length), 0)
    if positions is not None:
        position = tl.minimum(tl.maximum(tl.load(positions + q), -1), seen - 1)
        seen = position.to(tl.int32) + 1
    return sequence, seen


@triton.jit
def blocks_between(seen: int, BLOCK: tl.constexpr) -> int:
    """Returns the number of visible blocks between the first and the last."""
    return tl.maximum(tl.cdiv(seen, BLOCK) - 2, 0)


@triton.jit
def kept_tokens(seen: int, top_m: int, BLOCK: tl.constexpr) -> int:
    """Returns the number of visible tokens in the `top_m` kept blocks."""
    return seen - tl.maximum(tl.cdiv(seen, BLOCK) - top_m, 0) * BLOCK


@triton.jit
def first_mean(sequence: int, first_rows: Ptr, max_length: int, BLOCK: tl.constexpr) -> Tile:
    """Returns the row at which a sequence's block means begin."""
    if first_rows is None:
        row = sequence.to(tl.int64) * (max_length // BLOCK)
    else:
        row = tl.load(first_rows + sequence).to(tl.int64)
    return row


@triton.jit
def origin_of(sequence: int, starts: Ptr, max_length: int, PAGE: tl.constexpr) -> Tile:
    """Returns where a sequence begins: in the page table if PAGE is not 0, else in the keys."""
    if starts is not None:
        origin = tl.load(starts + sequence).to(tl.int64)
    elif PAGE:
        origin = sequence.to(tl.int64) * (max_length // PAGE)
    else:
        origin = tl.zeros((), tl.int64)
    return origin


@triton.jit
def _divide(numbers: Tile, DIVISOR: tl.constexpr) -> tuple[Tile, Tile]:
    """Returns quotients and remainders. A2's `%` is a scalar loop, and `//` is exact to 2**24."""
    if DIVISOR & (DIVISOR - 1) == 0:
        quotients = numbers >> (DIVISOR - 1).value.bit_length()
    else:
        quotients = numbers // DIVISOR
    return quotients, numbers - quotients * DIVISOR


@triton.jit
def offsets_of(
    first: int, count: int, kept: Ptr, table: Ptr, origin: Tile, pages: int,
    D: tl.constexpr, BLOCK: tl.constexpr, PAGE: tl.constexpr, KEY_PITCH: tl.constexpr,
    SCALE_PITCH: tl.constexpr, TILE: tl.constexpr, IN_RUNS: tl.constexpr,
) -> tuple[Tile, Tile]:  # fmt: skip
    """Returns the offsets of the keys and scales of TILE candidates, from index `first` on.

    IN_RUNS says that no tile crosses a block or a page. Then the look-ups are scalar, and the keys
    come in one transfer. Otherwise each row is fetched by itself.
    """
    lanes = tl.arange(0, TILE)
    token = first if IN_RUNS else tl.minimum(first + lanes, count - 1)
    if kept is not None:
        slot, within = _divide(token, BLOCK)
        token = tl.load(kept + slot) * BLOCK + within
    if table is None:
        scales = origin + token
        keys = scales * D
    else:
        entry, within = _divide(token, PAGE)
        page = tl.minimum(tl.maximum(tl.load(table + origin + entry), 0), pages - 1).to(tl.int64)
        scales = page * SCALE_PITCH + within
        keys = page * KEY_PITCH + within * D
    if IN_RUNS:
        scales += lanes
        keys += lanes * D
    return keys, scales


@triton.jit
def tokens_at(
    indices: Tile, count: int, kept: Ptr, BLOCK: tl.constexpr, KEPT: tl.constexpr
) -> Tile:
    """Maps a window's `indices` to tokens. KEPT is a tile size for the kept blocks, or 0."""
    if kept is not None:
        slots, within = _divide(tl.minimum(indices, tl.maximum(count - 1, 0)), BLOCK)
        if KEPT:
            lanes = tl.arange(0, KEPT)
            listed = tl.load(kept + lanes, lanes < tl.cdiv(count, BLOCK), other=0)
            blocks = gather_integers(listed, slots)
        else:
            blocks = tl.load(kept + slots)
        indices = blocks * BLOCK + within
    return indices
