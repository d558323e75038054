"""Implements selection from a paged key cache, and the block means that decoding keeps."""

from __future__ import annotations

import torch
from torch import Tensor

from piton.errors import InvalidInputError
from piton.hisa import backends, checks
from piton.hisa.cache import PagedKeyCache as PagedKeyCache
from piton.hisa.request import Blocks, Keys


def _paged_keys(cache: PagedKeyCache, page_table: Tensor, lengths: Tensor) -> Keys:
    if not isinstance(cache, PagedKeyCache):
        raise InvalidInputError(f"cache must be a PagedKeyCache, not {type(cache).__name__}")
    table = checks.indices("page_table", page_table, ("S", "pages"), cache.keys)
    covered = checks.tokens("what page_table covers", table.shape[1] * cache.page_size, 0)
    lengths = checks.indices("lengths", lengths, table.shape[:1], cache.keys)
    return Keys(cache.keys, covered, cache.scales, lengths, page_table=table)


def _owners(queries: Tensor, keys: Keys, query_sequences: Tensor | None) -> Tensor | None:
    """Returns each query's sequence, or None if the queries divide evenly among sequences."""
    count = checks.queries_for(keys, queries).shape[0]
    if query_sequences is not None:
        return checks.indices("query_sequences", query_sequences, (count,), keys.data)
    if count and (keys.sequences == 0 or count % keys.sequences):
        raise InvalidInputError(
            f"{count} queries do not divide among {keys.sequences} sequences: pass query_sequences"
        )
    return None


def _positions(
    queries: Tensor, keys: Keys, owners: Tensor | None, query_positions: Tensor | None
) -> Tensor | None:
    """Returns each query's position. By default a sequence's queries are its last tokens, in order.

    None stands for one query in each sequence, which sees all of it.
    """
    count = queries.shape[0]
    if query_positions is not None or not keys.sequences:
        return query_positions
    if count <= (keys.sequences if owners is None else 1):
        return None
    assert keys.lengths is not None
    lengths = keys.lengths.long().clamp(0, keys.max_length)
    if owners is None:
        back = torch.arange(-(count // keys.sequences), 0, device=lengths.device)
        return (lengths[:, None] + back).flatten()
    ordered, order = owners.sort(stable=True)
    ends = torch.searchsorted(ordered, ordered, right=True)
    back = torch.empty_like(order).scatter(0, order, torch.arange(count, device=ends.device) - ends)
    return lengths[owners.clamp(0, keys.sequences - 1)] + back


def hisa_select_paged(
    queries: Tensor,
    cache: PagedKeyCache,
    weights: Tensor,
    page_table: Tensor,
    lengths: Tensor,
    query_positions: Tensor | None = None,
    *,
    block_size: int,
    top_m: int,
    top_k: int,
    query_sequences: Tensor | None = None,
    sorted: bool = False,
    backend: str | None = None,
) -> Tensor:
    """Like `hisa_select`, for S sequences in a cache. It never synchronises with the device.

    `page_table` is [S, pages] and `lengths` [S]; a length is cut to what the table covers. Each
    sequence has Q / S queries in a row, unless `query_sequences` [Q] names each one's sequence.
    Positions and indices count within the sequence. By default a sequence's queries are its last
    tokens, in order. Every call pools all blocks again, which `DecodeState` avoids.
    """
    keys = _paged_keys(cache, page_table, lengths)
    owners = _owners(queries, keys, query_sequences)
    request = checks.request(
        queries,
        keys,
        weights,
        _positions(queries, keys, owners, query_positions),
        Blocks.evenly(keys, checks.tokens("block_size", block_size, 1)),
        top_m=top_m,
        top_k=top_k,
        sorted=sorted,
        query_sequences=owners,
    )
    return backends.select(request, backend)


def _overwrite(name: str, held: Tensor, value: Tensor) -> None:
    if value is not held:
        held.copy_(checks.indices(name, value, held.shape, held))


class DecodeState:
    """The block means of S growing sequences, so that a step pools only the blocks that it fills.

    It keeps `page_table` [S, pages] and `lengths` [S], both int32, and sees changes made to them
    in place. Assigning to either copies into it. The tokens that are in the cache already are
    pooled at once.
    """

    def __init__(
        self,
        cache: PagedKeyCache,
        page_table: Tensor,
        lengths: Tensor,
        *,
        block_size: int,
        backend: str | None = None,
    ) -> None:
        self._keys = _paged_keys(cache, page_table, lengths)
        for name, given in (("page_table", page_table), ("lengths", lengths)):
            if given.dtype != torch.int32 or not given.is_contiguous():
                raise InvalidInputError(f"{name} is used in place, so must be contiguous int32")
        self._blocks = Blocks.evenly(self._keys, checks.tokens("block_size", block_size, 1))
        self._backend = backend
        self.cache = cache
        self._page_table, self._lengths = page_table, lengths
        self.means = cache.keys.new_empty(self._blocks.rows, self._keys.depth, dtype=torch.float32)
        self.update()

    @property
    def page_table(self) -> Tensor:
        return self._page_table

    @page_table.setter
    def page_table(self, value: Tensor) -> None:
        _overwrite("page_table", self._page_table, value)

    @property
    def lengths(self) -> Tensor:
        return self._lengths

    @lengths.setter
    def lengths(self, value: Tensor) -> None:
        _overwrite("lengths", self._lengths, value)

    def update(self, new_tokens: int | None = None) -> None:
        """Recomputes block means. Call it after writing the cache and `lengths` yourself.

        Only the last `new_tokens` of each sequence may have changed; by default any may have.
        To drop rejected draft tokens, just lower `lengths`.
        """
        changed = self._keys.max_length if new_tokens is None else new_tokens
        changed = checks.count("new_tokens", changed, 0)
        backends.pool(self._keys, self._blocks, self.means, changed, self._backend)

    def append(self, keys: Tensor, scales: Tensor | None = None) -> None:
        """Adds `keys` [S, N, D] and `scales` [S, N] to the sequences' ends.

        This synchronises with the device, to check that the page table has room.
        """
        held = self.cache.keys
        shape = (self._keys.sequences, "N", self._keys.depth)
        keys = checks.tensor("keys", keys, shape, (held.dtype,), held)
        if scales is not None:
            scales = checks.tensor("scales", scales, keys.shape[:2], (torch.float32,)).flatten()
        added, page_size = keys.shape[1], self.cache.page_size
        positions = self.lengths.cpu().long()[:, None] + torch.arange(added, device="cpu")
        if ((positions < 0) | (positions >= self._keys.max_length)).any():
            raise InvalidInputError(
                f"no room for {added} more tokens: page_table covers {self._keys.max_length}"
            )
        pages = self.page_table.cpu().long().gather(1, positions // page_size)
        if ((pages < 0) | (pages >= held.shape[0])).any():
            raise InvalidInputError(f"page_table must name pages in 0..{held.shape[0] - 1}")
        slots = pages * page_size + positions % page_size
        self.cache.write(slots.flatten().to(held.device), keys.flatten(0, 1), scales)
        self.lengths += added
        self.update(added)

    def select(
        self,
        queries: Tensor,
        weights: Tensor,
        query_positions: Tensor | None = None,
        *,
        top_m: int,
        top_k: int,
        query_sequences: Tensor | None = None,
        sorted: bool = False,
    ) -> Tensor:
        """Like `hisa_select_paged`, but with the block means that this state keeps."""
        owners = _owners(queries, self._keys, query_sequences)
        request = checks.request(
            queries,
            self._keys,
            weights,
            _positions(queries, self._keys, owners, query_positions),
            self._blocks,
            top_m=top_m,
            top_k=top_k,
            sorted=sorted,
            query_sequences=owners,
            means=self.means,
        )
        return backends.select(request, self._backend)
