"""An exact top-k from what A2's Vector unit does well: compare, add, gather, and sort bare floats.

It has no scatter, and no sort that carries indices. So the k-th best score is found first, then
`rank_winners` numbers the winners with a prefix sum, and `first_reaching` lets each slot of the
result find its winner by binary search. The winners stay in ascending order.

All of it works on grades, which are scores with no NaN.
"""

import triton
import triton.language as tl

from piton.hisa.kernels.portable import Ptr, Tile, sort_rows

_LOWEST_NUMBER = tl.constexpr(-3.4028234663852886e38)
# The places of -inf and of the NaN just past +inf, when all floats are counted in order.
_FIRST_PLACE = tl.constexpr(-0x7F800001)
_END_PLACE = tl.constexpr(0x7F800001)
# After so many interpolated steps the search bisects, which ends within 32 more.
_GUESSES = tl.constexpr(16)
# A sort takes six times its run in UB. BEST is never longer.
_LONGEST_SORT = tl.constexpr(2048)
# One integer counts the sure winners in its low half, and those tied at the cut in its high half.
_TIED = tl.constexpr(1 << 16)


@triton.jit
def grades_of(scores: Tile) -> Tile:
    """-inf stands for NaN. It also pads a window's last tile, where it loses all ties by place."""
    numbers = tl.maximum(scores, _LOWEST_NUMBER, propagate_nan=tl.PropagateNan.ALL)
    return tl.where(scores == scores, numbers, -float("inf"))


@triton.jit
def load_grades(row: Ptr, first: int, count: int, SPAN: tl.constexpr) -> Tile:
    places = first + tl.arange(0, SPAN)
    return tl.load(row + places, places < count, other=-float("inf"))


@triton.jit
def mark_by_sorting(grades: Tile, wanted: int, BEST: tl.constexpr) -> tuple[Tile, Tile]:
    """Marks the sure winners and those tied at the cut, and says how many of the latter win.

    No value leaves its tile. In a kernel with a dot, the vendor's compiler would send each scalar
    to the Cube through GM, so `search_for_cut` cannot serve there.
    """
    SPAN: tl.constexpr = grades.shape[0]
    RUN: tl.constexpr = SPAN if SPAN < _LONGEST_SORT else _LONGEST_SORT
    runs = tl.reshape(sort_rows(tl.reshape(grades, (SPAN // RUN, RUN))), (SPAN,))
    slots = tl.arange(0, BEST)
    # Slots past the last repeat it.
    from_top = tl.minimum(slots, wanted - 1)
    best = tl.gather(runs, RUN - 1 - from_top, 0)
    for run in tl.static_range(1, SPAN // RUN):
        if run > 1:
            ascending = sort_rows(tl.where(slots < wanted, best, -float("inf")))
            best = tl.gather(ascending, BEST - 1 - from_top, 0)
        # When one list falls and the other rises, the better of each pair are the best of both.
        rising = tl.gather(runs, (run + 1) * RUN - wanted + from_top, 0)
        best = tl.maximum(best, rising, propagate_nan=tl.PropagateNan.ALL)
    cut = tl.min(best[None, :], 1)
    quota = tl.sum(tl.where((best == cut) & (slots < wanted), 1.0, 0.0)[None, :], 1)
    return tl.where(grades > cut, 1, tl.where(grades == cut, _TIED, 0)), quota.to(tl.int32)


@triton.jit
def _reflect(bits: Tile) -> Tile:
    """Between a float's bits and its place among all floats, in either direction."""
    return tl.where(bits < 0, bits ^ 0x7FFFFFFF, bits)


@triton.jit
def _float_at(place: Tile) -> Tile:
    return _reflect(place).to(tl.float32, bitcast=True)


@triton.jit
def _count_from(grades: Tile, bound: Tile) -> Tile:
    return tl.sum(tl.where(grades >= bound, 1.0, 0.0)).to(tl.int32)


@triton.jit
def search_for_cut(
    row: Ptr, count: int, wanted: int, SPAN: tl.constexpr
) -> tuple[Tile, Tile, Tile]:
    """Brackets the `wanted`-th best of `count` grades in GM, by counting those above a bound.

    Returns (low, high, quota): grades from `high` up win, and so do the first `quota` from `low`.
    The counts keep that true whatever is guessed. Good guesses take about 7 passes.
    """
    low = tl.full((), _FIRST_PLACE, tl.int32)
    high = tl.full((), _END_PLACE, tl.int32)
    from_low = count
    from_high = tl.zeros((), tl.int32)
    if (wanted > 0) & (wanted < count):
        grades = load_grades(row, 0, count, SPAN)
        numbers = tl.where(grades > _LOWEST_NUMBER, grades, 0.0)
        # The Pegasus method on the root of the count, which straightens a bell curve's tail.
        left = tl.min(numbers)
        right = tl.max(numbers)
        target = tl.sqrt(wanted.to(tl.float32))
        left_miss = tl.sqrt(count.to(tl.float32)) - target
        right_miss = -target
        moved = 0
        for step in range(_GUESSES + 32):
            if (from_low != wanted) & (low + 1 < high):
                guess = left + (right - left) * left_miss / (left_miss - right_miss)
                place = _reflect(guess.to(tl.int32, bitcast=True))
                middle = (low >> 1) + (high >> 1) + (low & high & 1)
                place = tl.where((step < _GUESSES) & (low < place) & (place < high), place, middle)
                bound = _float_at(place)
                found = _count_from(grades, bound)
                for first in range(SPAN, count, SPAN):
                    found += _count_from(load_grades(row, first, count, SPAN), bound)
                miss = tl.sqrt(found.to(tl.float32)) - target
                if found >= wanted:
                    right_miss *= tl.where(moved < 0, left_miss / (left_miss + miss), 1.0)
                    low, from_low, left, left_miss, moved = place, found, bound, miss, -1
                else:
                    left_miss *= tl.where(moved > 0, right_miss / (right_miss + miss), 1.0)
                    high, from_high, right, right_miss, moved = place, found, bound, miss, 1
    return _float_at(low), _float_at(high), wanted - from_high


@triton.jit
def mark_between(grades: Tile, low: Tile, high: Tile) -> Tile:
    return tl.where(grades >= high, 1, tl.where(grades >= low, _TIED, 0))


@triton.jit
def winners_among(marks: Tile, quota: Tile) -> tuple[Tile, Tile]:
    """From a sum of marks: the number of winners, and how many of them were tied."""
    tied = tl.minimum(marks >> 16, quota)
    # Shifts work in place, where a mask would take a tile of UB.
    return (marks << 16 >> 16) + tied, tied


@triton.jit
def rank_winners(marks: Tile, quota: Tile, ROWS: tl.constexpr) -> Tile:
    """For each place, the number of winners up to it and including it, as floats.

    The marks once had ROWS rows, and the vendor's compiler pads a tile that is cut two ways.
    """
    SPAN: tl.constexpr = marks.shape[0]
    RUNS: tl.constexpr = ROWS if ROWS >= 8 and ROWS <= 128 else 32 if SPAN >= 2048 else 8
    # A scan along the last axis is a scalar loop on A2, so each run is stood on end.
    runs = tl.trans(tl.reshape(marks, (RUNS, SPAN // RUNS)))
    totals = tl.sum(runs, 0)
    sums = tl.cumsum(runs, 0) + (tl.cumsum(totals, 0) - totals)[None, :]
    ranks, _ = winners_among(tl.reshape(tl.trans(sums), (SPAN,)), quota)
    return ranks.to(tl.float32)


@triton.jit
def first_reaching(ascending: Tile, limits: Tile) -> Tile:
    """For each limit, the first place of `ascending` that reaches it, or else the last place."""
    SPAN: tl.constexpr = ascending.shape[0]
    places = tl.full(limits.shape, SPAN // 2 - 1, tl.int32)
    for level in range((SPAN - 1).value.bit_length()):
        stride = (SPAN // 2) >> level
        is_short = tl.gather(ascending, places, 0) < limits
        places += tl.where(is_short, (stride + 1) >> 1, -(stride >> 1))
    return places
