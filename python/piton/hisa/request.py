"""Defines the request to which every public function reduces, and the back ends' interface.

Shapes, dtypes and devices have been checked. Values have not, since that would synchronise with the
device. So a back end clamps them as the fields say, and never reads out of bounds.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor


@dataclass(frozen=True)
class Keys:
    """The keys of S sequences. Index tensors are contiguous, and int32 unless noted.

    form    data                   token t of sequence s
    plain   [T, D]                 data[t]; S is 1
    packed  [T, D]                 data[starts[s] + t]
    paged   [pages, page_size, D]  data[page_table[s, t // page_size], t % page_size]
    """

    # Contiguous, except that pages may have any stride. Offsets can pass 2**32 bytes.
    data: Tensor
    # Greater lengths are clamped to this. It is known on the host, so it can size grids.
    max_length: int
    # fp32, shaped and laid out like `data` without D. A key is data * scale, and scale >= 0.
    scales: Tensor | None = None
    # [S], each clamped to 0..max_length. None for plain keys, whose length is `max_length`.
    lengths: Tensor | None = None
    # [S], packed only. Each sequence lies inside `data`; they may overlap.
    starts: Tensor | None = None
    # [S, max_length / page_size], paged only. An entry is clamped to 0..pages - 1.
    page_table: Tensor | None = None

    @property
    def sequences(self) -> int:
        return 1 if self.lengths is None else self.lengths.shape[0]

    @property
    def depth(self) -> int:
        return self.data.shape[-1]


@dataclass(frozen=True)
class Blocks:
    """The layout of the block means: block b of sequence s is row `first_row(s) + b` of [rows, D].

    The means are fp32, and only full blocks have one. A partial block is never scored, since the
    last visible block is always kept.
    """

    size: int
    rows: int
    # [S], packed only. Without it, first_row(s) is s * (max_length // size).
    first_rows: Tensor | None = None

    @staticmethod
    def evenly(keys: Keys, size: int) -> Blocks:
        return Blocks(size, keys.sequences * (keys.max_length // size))


@dataclass(frozen=True)
class Request:
    """One selection. Q, S, `max_length` and `top_k` are at least 1."""

    # [Q, H, D], contiguous. It has the keys' dtype, or any of the four if the keys are fp8.
    queries: Tensor
    # [Q, H], contiguous; fp32, fp16 or bf16.
    weights: Tensor
    keys: Keys
    blocks: Blocks
    # At least 2, and otherwise at most the number of blocks in `max_length`.
    top_m: int
    top_k: int
    # [Q], int32 or int64, within the query's sequence. A query sees min(position + 1, length)
    # tokens, and none if that is negative. None: each sees its whole sequence.
    positions: Tensor | None = None
    # [Q]. A query whose sequence is outside 0..S - 1 sees nothing. None: q // (Q // S).
    query_sequences: Tensor | None = None
    # Block means that are up to date. If this is None, the back end computes any that it needs.
    means: Tensor | None = None
    # Whether each row is ordered by descending score, with ties by ascending index. If not, its
    # order is unspecified, but is the same on every run.
    sorted: bool = False
    # Add `keys.starts[s]` to each index other than -1.
    packed_indices: bool = False

    @property
    def keeps_all_blocks(self) -> bool:
        """Whether this is dense DSA, which needs neither means nor block scores."""
        return self.top_m * self.blocks.size >= self.keys.max_length


class Backend(Protocol):
    """A back end is a module with these functions. `backends.py` lists each device's back ends."""

    def missing(self) -> str | None:
        """Returns why this installation cannot run the back end at all, or None."""

    def refusal(self, keys: Keys, blocks: Blocks, request: Request | None) -> str | None:
        """Returns why it cannot serve `request`, or pool `keys` if that is None; else None."""

    def pool(self, keys: Keys, blocks: Blocks, means: Tensor, last_tokens: int) -> None:
        """Writes the mean of each full block that holds one of its sequence's `last_tokens`."""

    def select(self, request: Request) -> Tensor:
        """Returns int32 [Q, top_k]: distinct indices, then -1."""
