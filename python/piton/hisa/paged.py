"""A paged key cache, selection from it, and the block means that decoding keeps."""

from __future__ import annotations

import torch
from torch import Tensor

from piton.errors import InvalidInputError
from piton.hisa import backends, checks
from piton.hisa.request import Blocks, Keys

_SCALE_BYTES = 4


class PagedKeyCache:
    """Views of a cache: `keys` [pages, page_size, D] and, if any, `scales` [pages, page_size].

    Nothing is copied, so each page must be contiguous. Pages may lie any distance apart.
    """

    def __init__(self, keys: Tensor, scales: Tensor | None = None) -> None:
        self.keys = checks.tensor("keys", keys, ("pages", "page_size", "D"), checks.OPERANDS)
        if 0 in keys.shape:
            raise InvalidInputError(f"a cache cannot be empty, but keys is {list(keys.shape)}")
        self.scales = None
        if scales is not None:
            self.scales = checks.tensor("scales", scales, keys.shape[:2], (torch.float32,), keys)
        for name, view in (("keys", keys), ("scales", scales)):
            if view is not None and not view[0].is_contiguous():
                raise InvalidInputError(f"each page of {name} must be contiguous")

    @classmethod
    def from_bytes(
        cls,
        buffer: Tensor,
        *,
        page_size: int = 64,
        head_dim: int = 128,
        dtype: torch.dtype = checks.FP8,
    ) -> PagedKeyCache:
        """Views vLLM's or SGLang's uint8 cache [pages, ...]: a page's keys, then its scales."""
        slots = checks.count("page_size", page_size, 1)
        depth = checks.count("head_dim", head_dim, 1)
        if dtype not in checks.OPERANDS:
            raise InvalidInputError(f"a cache cannot hold {dtype}")
        key_bytes = slots * depth * dtype.itemsize
        page_bytes = key_bytes + slots * _SCALE_BYTES
        if key_bytes % _SCALE_BYTES:
            raise InvalidInputError(f"a page's keys take {key_bytes} bytes: not a multiple of 4")
        if isinstance(buffer, Tensor) and buffer.dim() > 2 and buffer.is_contiguous():
            buffer = buffer.flatten(1)
        pages = checks.tensor("buffer", buffer, ("pages", page_bytes), (torch.uint8,))
        if pages.stride(1) != 1 or (pages.stride(0) | int(pages.storage_offset())) % _SCALE_BYTES:
            raise InvalidInputError("each page of buffer must be contiguous and aligned to 4 bytes")
        keys = pages[:, :key_bytes].view(dtype).view(pages.shape[0], slots, depth)
        return cls(keys, pages[:, key_bytes:].view(torch.float32))

    @property
    def page_size(self) -> int:
        return self.keys.shape[1]

    def write(self, slots: Tensor, keys: Tensor, scales: Tensor | None = None) -> None:
        """Stores `keys` [N, D] and `scales` [N] at `slots` [N], each page * page_size + place.

        It waits for the device, to check the slots.
        """
        slots = checks.tensor("slots", slots, ("N",), checks.INDICES, self.keys).long()
        shape = (slots.shape[0], self.keys.shape[2])
        keys = checks.tensor("keys", keys, shape, (self.keys.dtype,), self.keys)
        if self.scales is not None:
            scales = checks.tensor("scales", scales, shape[:1], (torch.float32,), self.keys)
        elif scales is not None:
            raise InvalidInputError("scales were given, but this cache has none")
        capacity = self.keys.shape[0] * self.page_size
        if ((slots < 0) | (slots >= capacity)).any():
            raise InvalidInputError(f"slots must lie in 0..{capacity - 1}")
        place = (slots // self.page_size, slots % self.page_size)
        # As bytes, since not every device can index fp8.
        self.keys.view(torch.uint8)[place] = keys.contiguous().view(torch.uint8)
        if self.scales is not None and scales is not None:
            self.scales[place] = scales


def _paged_keys(cache: PagedKeyCache, page_table: Tensor, lengths: Tensor) -> Keys:
    if not isinstance(cache, PagedKeyCache):
        raise InvalidInputError(f"cache must be a PagedKeyCache, not {type(cache).__name__}")
    table = checks.indices("page_table", page_table, ("S", "pages"), cache.keys)
    covered = checks.tokens("what page_table covers", table.shape[1] * cache.page_size, 0)
    lengths = checks.indices("lengths", lengths, table.shape[:1], cache.keys)
    return Keys(cache.keys, covered, cache.scales, lengths, page_table=table)


def _owners(queries: Tensor, keys: Keys, query_sequences: Tensor | None) -> Tensor | None:
    count = checks.queries_for(keys, queries).shape[0]
    if query_sequences is not None:
        return checks.indices("query_sequences", query_sequences, (count,), keys.data)
    if count and (keys.sequences == 0 or count % keys.sequences):
        raise InvalidInputError(
            f"{count} queries do not divide among {keys.sequences} sequences: pass query_sequences"
        )
    return None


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
    """As `hisa_select`, for S sequences in a cache. It never waits for the device.

    `page_table` is [S, pages] and `lengths` [S]; a length is cut to what the table covers. Each
    sequence has Q / S queries in a row, unless `query_sequences` [Q] names each one's sequence.
    Positions and indices count within the sequence. Every call pools all blocks again, which
    `DecodeState` avoids.
    """
    keys = _paged_keys(cache, page_table, lengths)
    request = checks.request(
        queries,
        keys,
        weights,
        query_positions,
        Blocks.evenly(keys, checks.tokens("block_size", block_size, 1)),
        top_m=top_m,
        top_k=top_k,
        sorted=sorted,
        query_sequences=_owners(queries, keys, query_sequences),
    )
    return backends.select(request, backend)


class DecodeState:
    """The block means of S growing sequences, so that a step pools only the blocks that it fills.

    It keeps `page_table` [S, pages] and `lengths` [S], both int32, and sees changes made to them
    in place. The tokens that are in the cache already are pooled at once.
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
        self.page_table = page_table
        self.lengths = lengths
        self.means = cache.keys.new_empty(self._blocks.rows, self._keys.depth, dtype=torch.float32)
        self.update()

    def update(self, new_tokens: int | None = None) -> None:
        """Call it after writing the cache and `lengths` yourself.

        Only the last `new_tokens` of each sequence may have changed; by default any may have.
        To drop rejected draft tokens, just lower `lengths`.
        """
        changed = self._keys.max_length if new_tokens is None else new_tokens
        changed = checks.count("new_tokens", changed, 0)
        backends.pool(self._keys, self._blocks, self.means, changed, self._backend)

    def append(self, keys: Tensor, scales: Tensor | None = None) -> None:
        """Adds `keys` [S, N, D] and `scales` [S, N] to the sequences' ends.

        It waits for the device, to check that the page table has room.
        """
        held = self.cache.keys
        shape = (self._keys.sequences, "N", self._keys.depth)
        keys = checks.tensor("keys", keys, shape, (held.dtype,), held)
        if scales is not None:
            scales = checks.tensor("scales", scales, keys.shape[:2], (torch.float32,)).flatten()
        added, page_size = keys.shape[1], self.cache.page_size
        places = self.lengths.cpu().long()[:, None] + torch.arange(added)
        if ((places < 0) | (places >= self._keys.max_length)).any():
            raise InvalidInputError(
                f"no room for {added} more tokens: page_table covers {self._keys.max_length}"
            )
        pages = self.page_table.cpu().long().gather(1, places // page_size)
        if ((pages < 0) | (pages >= held.shape[0])).any():
            raise InvalidInputError(f"page_table must name pages in 0..{held.shape[0] - 1}")
        slots = pages * page_size + places % page_size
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
        """As `hisa_select_paged`, with the means that are kept."""
        request = checks.request(
            queries,
            self._keys,
            weights,
            query_positions,
            self._blocks,
            top_m=top_m,
            top_k=top_k,
            sorted=sorted,
            query_sequences=_owners(queries, self._keys, query_sequences),
            means=self.means,
        )
        return backends.select(request, self._backend)
