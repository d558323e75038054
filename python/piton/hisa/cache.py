"""Defines views of a paged key cache, in the layout that inference servers use."""

from __future__ import annotations

import torch
from torch import Tensor

from piton.errors import InvalidInputError
from piton.hisa import checks

_SCALE_BYTES = 4


class PagedKeyCache:
    """A view of a cache's `keys` [pages, page_size, D] and optional `scales` [pages, page_size].

    Nothing is copied, so each page must be contiguous. Pages may be any distance apart.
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
        if isinstance(buffer, Tensor) and buffer.dim() > 2 and buffer[:1].is_contiguous():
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
        """Stores `keys` [N, D] and `scales` [N] at `slots` [N], each page * page_size + offset.

        A slot of -1 is padding, as in vLLM, and stores nothing. This synchronises with the device,
        to check the slots.
        """
        slots = checks.tensor("slots", slots, ("N",), checks.INDICES, self.keys).long()
        shape = (slots.shape[0], self.keys.shape[2])
        keys = checks.tensor("keys", keys, shape, (self.keys.dtype,), self.keys)
        if self.scales is not None:
            scales = checks.tensor("scales", scales, shape[:1], (torch.float32,), self.keys)
        elif scales is not None:
            raise InvalidInputError("scales were given, but this cache has none")
        capacity = self.keys.shape[0] * self.page_size
        if ((slots < -1) | (slots >= capacity)).any():
            raise InvalidInputError(f"slots must lie in 0..{capacity - 1}, or be -1 for padding")
        kept = slots >= 0
        slots = slots[kept]
        index = (slots // self.page_size, slots % self.page_size)
        # The keys are copied as bytes, since not every device can index fp8.
        self.keys.view(torch.uint8)[index] = keys.contiguous().view(torch.uint8)[kept]
        if self.scales is not None and scales is not None:
            self.scales[index] = scales[kept]
