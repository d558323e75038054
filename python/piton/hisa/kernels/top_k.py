"""An exact top-k from what A2's Vector unit does well: compare, add and gather.

It has no scatter and no sort that carries indices. So `find_cut` counts its way to the k-th best
score, `rank_winners` numbers the winners with a prefix sum, and `first_reaching` lets each slot of
the result find its winner by binary search. The winners stay in ascending order.

NaN fails every comparison, so it ranks last without a test. It also pads the last tile, where it
loses every tie by its place.
"""

import triton
import triton.language as tl

from piton.hisa.kernels.portable import Ptr, Tile

# Floats in order, as integers. These two are the NaNs just outside -inf and +inf.
_BELOW_ALL = tl.constexpr(-0x7F800002)
_ABOVE_ALL = tl.constexpr(0x7F800001)
# After so many interpolated steps the search bisects, which ends within 32 more.
_GUESSES = tl.constexpr(16)
_MOST_FOR_PAIRS = tl.constexpr(64)
# One integer counts the sure winners in its low half, and those tied at the cut in its high half.
_HALF_BITS = tl.constexpr(16)
_TIED = tl.constexpr(1 << 16)


@triton.jit
def _reflect(bits: Tile) -> Tile:
    """Between a float's bits and its place among all floats, in either direction."""
    return tl.where(bits < 0, bits ^ 0x7FFFFFFF, bits)


@triton.jit
def _float_at(place: Tile) -> Tile:
    return _reflect(place).to(tl.float32, bitcast=True)


@triton.jit
def _place_of(number: Tile) -> Tile:
    return _reflect(number.to(tl.int32, bitcast=True))


@triton.jit
def load_scores(row: Ptr, first: int, count: int, SPAN: tl.constexpr) -> Tile:
    places = first + tl.arange(0, SPAN)
    return tl.load(row + places, places < count, other=float("nan"))


@triton.jit
def _count_from(scores: Tile, bound: Tile) -> Tile:
    return tl.sum(tl.where(scores >= bound, 1.0, 0.0)).to(tl.int32)


@triton.jit
def _cut_by_pairs(scores: Tile, wanted: int) -> tuple[Tile, Tile, Tile]:
    """Tries every score as the bound at once."""
    counts = tl.sum(tl.where(scores[:, None] >= scores[None, :], 1.0, 0.0), 0)
    is_enough = counts >= wanted
    is_sure = (counts > 0) & (counts < wanted)
    low = _place_of(tl.max(tl.where(is_enough, scores, -float("inf"))))
    high = _place_of(tl.min(tl.where(is_sure, scores, float("inf"))))
    sure = tl.max(tl.where(is_sure, counts, 0.0)).to(tl.int32)
    low = tl.where(tl.max(counts) >= wanted, low, _BELOW_ALL)
    return low, tl.where(sure > 0, high, _ABOVE_ALL), wanted - sure


@triton.jit
def _cut_by_search(scores: Tile, row: Ptr, count: int, wanted: int) -> tuple[Tile, Tile, Tile]:
    """The counts keep the bracket true whatever is guessed. Good guesses take about 7 passes."""
    SPAN: tl.constexpr = scores.shape[0]
    low = tl.full((), _BELOW_ALL, tl.int32)
    high = tl.full((), _ABOVE_ALL, tl.int32)
    from_low = count
    from_high = tl.zeros((), tl.int32)
    if (wanted > 0) & (wanted < count):
        # The Pegasus method on the root of the count, which straightens a bell curve's tail.
        numbers = tl.where(scores == scores, scores, 0.0)
        left = tl.min(numbers)
        right = tl.max(numbers)
        target = tl.sqrt(wanted.to(tl.float32))
        left_miss = tl.sqrt(count.to(tl.float32)) - target
        right_miss = -target
        moved = 0
        step = 0
        while (from_low != wanted) & (low + 1 < high):
            guess = left + (right - left) * left_miss / (left_miss - right_miss)
            place = _place_of(guess)
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            place = tl.where((step < _GUESSES) & (low < place) & (place < high), place, middle)
            bound = _float_at(place)
            found = _count_from(scores, bound)
            if row is not None:
                for first in range(SPAN, count, SPAN):
                    found += _count_from(load_scores(row, first, count, SPAN), bound)
            miss = tl.sqrt(found.to(tl.float32)) - target
            if found >= wanted:
                right_miss *= tl.where(moved < 0, left_miss / (left_miss + miss), 1.0)
                low, from_low, left, left_miss, moved = place, found, bound, miss, -1
            else:
                left_miss *= tl.where(moved > 0, right_miss / (right_miss + miss), 1.0)
                high, from_high, right, right_miss, moved = place, found, bound, miss, 1
            step += 1
    return low, high, wanted - from_high


@triton.jit
def find_cut(scores: Tile, row: Ptr, count: int, wanted: int) -> tuple[Tile, Tile, Tile]:
    """Brackets the `wanted`-th best of `count` scores: the tile, then the rest of `row` if any.

    Returns (low, high, quota). Scores from `high` up win, and so do the first `quota` from `low`.
    A window takes several tiles only if they are too large for pairs.
    """
    if scores.shape[0] <= _MOST_FOR_PAIRS:
        low, high, quota = _cut_by_pairs(scores, wanted)
    else:
        low, high, quota = _cut_by_search(scores, row, count, wanted)
    return low, high, quota


@triton.jit
def mark(scores: Tile, low: Tile, high: Tile) -> Tile:
    rest = tl.where(low == _BELOW_ALL, _TIED, 0)
    return tl.where(scores >= _float_at(high), 1, tl.where(scores >= _float_at(low), _TIED, rest))


@triton.jit
def winners_among(marks: Tile, quota: Tile) -> tuple[Tile, Tile]:
    """From a sum of marks: the number of winners, and how many of them were tied."""
    tied = tl.minimum(marks >> _HALF_BITS, quota)
    return (marks & (_TIED - 1)) + tied, tied


@triton.jit
def rank_winners(marks: Tile, quota: Tile) -> Tile:
    """For each place, the number of winners up to it and including it, as floats."""
    SPAN: tl.constexpr = marks.shape[0]
    RUNS: tl.constexpr = 64 if SPAN >= 2048 else 16
    # A scan along the last axis is a scalar loop on A2, so each run is stood on end.
    runs = tl.trans(tl.reshape(marks, (RUNS, SPAN // RUNS)))
    order = tl.arange(0, RUNS)
    earlier = tl.where(order[:, None] < order[None, :], tl.sum(runs, 0)[:, None], 0)
    sums = tl.cumsum(runs, 0) + tl.sum(earlier, 0)[None, :]
    ranks, _ = winners_among(tl.reshape(tl.trans(sums), (SPAN,)), quota)
    return ranks.to(tl.float32)


@triton.jit
def first_reaching(ascending: Tile, limits: Tile) -> Tile:
    """For each limit, the first place of `ascending` that reaches it, or else the last place."""
    SPAN: tl.constexpr = ascending.shape[0]
    places = tl.full(limits.shape, SPAN // 2 - 1, tl.int32)
    stride = tl.full((), SPAN // 2, tl.int32)
    while stride > 0:
        back = stride >> 1
        places += tl.where(tl.gather(ascending, places, 0) < limits, stride - back, -back)
        stride = back
    return places
