"""Scores one tile of candidates, with the products on the Cube and the sum over heads on Vector."""

import triton
import triton.language as tl

from piton.hisa.kernels.portable import Ptr, Tile, load_unpadded


@triton.jit
def _operand(tile: Tile, queries: Ptr, keys: Ptr) -> Tile:
    """Widens a dot's operand exactly. fp8 always widens, as a GPU sums it with less than fp32."""
    if keys.dtype.element_ty == tl.float32:
        tile = tile.to(tl.float32)
    elif queries.dtype.element_ty.is_fp8():
        tile = tile.to(tl.float16)
    else:
        tile = tile.to(queries.dtype.element_ty)
    return tile


@triton.jit
def load_heads(
    query: Ptr, keys: Ptr, h: int, d: int,
    H: tl.constexpr, D: tl.constexpr, HEADS: tl.constexpr, DEPTH: tl.constexpr,
) -> Tile:  # fmt: skip
    heads = h + tl.arange(0, HEADS)[:, None]
    columns = d + tl.arange(0, DEPTH)[None, :]
    tile = tl.load(query + heads * D + columns, (heads < H) & (columns < D), other=0.0)
    return _operand(tile, query, keys)


@triton.jit
def load_weights(weights: Ptr, h: int, H: tl.constexpr, HEADS: tl.constexpr) -> Tile:
    heads = h + tl.arange(0, HEADS)
    return tl.load(weights + heads, heads < H, other=0.0).to(tl.float32)


@triton.jit
def _load_keys(
    query: Ptr, keys: Ptr, at: Tile, inside: Tile, d: int, D: tl.constexpr, DEPTH: tl.constexpr
) -> Tile:
    columns = d + tl.arange(0, DEPTH)[None, :]
    if D % DEPTH == 0:
        # An undefined row past the end affects only its own score, which is discarded.
        tile = load_unpadded(keys + at[:, None] + columns, inside[:, None])
    else:
        tile = tl.load(keys + at[:, None] + columns, inside[:, None] & (columns < D), other=0.0)
    return tl.trans(_operand(tile, query, keys))


@triton.jit
def _sum_heads(products: Tile, weights: Tile, h: int, H: tl.constexpr) -> Tile:
    """Returns the weighted sum of ReLUs over heads.

    The heads are the tile's rows, since Vector adds whole rows far faster than it reduces one.
    """
    HEADS: tl.constexpr = weights.shape[0]
    # FixPipe applies this form of ReLU at no cost.
    terms = tl.maximum(products, 0.0, propagate_nan=tl.PropagateNan.ALL) * weights[:, None]
    if H % HEADS != 0:
        # A padding head is zero, but zero times an infinite key is NaN.
        terms = tl.where(h + tl.arange(0, HEADS)[:, None] < H, terms, 0.0)
    return tl.sum(terms, 0)


@triton.jit
def score_tile(
    heads: Tile, head_weights: Tile, query: Ptr, weights: Ptr, keys: Ptr, scales: Ptr,
    at: Tile, scales_at: Tile, inside: Tile, H: tl.constexpr, D: tl.constexpr,
) -> Tile:  # fmt: skip
    """Returns the scores of the keys at offsets `at`.

    `heads` and `head_weights` are the query's first tile, already loaded, which is usually all of
    it.
    """
    HEADS: tl.constexpr = heads.shape[0]
    DEPTH: tl.constexpr = heads.shape[1]
    TILE: tl.constexpr = at.shape[0]
    if H <= HEADS and D <= DEPTH:
        rows = _load_keys(query, keys, at, inside, 0, D, DEPTH)
        scores = _sum_heads(tl.dot(heads, rows, input_precision="ieee"), head_weights, 0, H)
    else:
        scores = tl.zeros((TILE,), tl.float32)
        for h in range(0, H, HEADS):
            products = tl.zeros((HEADS, TILE), tl.float32)
            for d in range(0, D, DEPTH):
                left = load_heads(query, keys, h, d, H, D, HEADS, DEPTH)
                right = _load_keys(query, keys, at, inside, d, D, DEPTH)
                products = tl.dot(left, right, products, input_precision="ieee")
            scores += _sum_heads(products, load_weights(weights, h, H, HEADS), h, H)
    if scales is not None:
        scores *= tl.load(scales + scales_at, inside, other=0.0)
    return scores
