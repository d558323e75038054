"""Decides which keys each query sees, from an attention op's `atten_mask` and `sparse_mode`."""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from piton.compat.torch import dispatcher
from piton.errors import UnsupportedError
from piton.npu.recorded_ops import values_are_real

UNLIMITED = 2**31 - 1


class Mode(enum.IntEnum):
    """The values of `sparse_mode`."""

    DEFAULT = 0
    FULL_MASK = 1
    LEFT_UP_CAUSAL = 2
    RIGHT_DOWN_CAUSAL = 3
    BAND = 4
    PREFIX = 5
    COMPRESSED_PREFIX = 6


# In these modes `atten_mask` is a fixed pattern, from which the chip cuts the mask of each tile.
PATTERN_SHAPES = {
    Mode.LEFT_UP_CAUSAL: (2048, 2048),
    Mode.RIGHT_DOWN_CAUSAL: (2048, 2048),
    Mode.BAND: (2048, 2048),
    Mode.COMPRESSED_PREFIX: (3072, 2048),
}


@functools.cache
def _pattern(rows: int, columns: int) -> torch.Tensor:
    """Returns the mask that the chip expects: a square that hides what is above its diagonal.

    Any rows below the square hide their right half.
    """
    pattern = torch.ones(rows, columns, dtype=torch.bool, device="cpu").triu_(1)
    pattern[columns:, columns // 2 :] = True
    return pattern


def _require_pattern(mask: torch.Tensor, mode: Mode) -> None:
    if dispatcher.is_traced(mask) or not values_are_real():  # The mask has no values yet.
        return
    if not bool((mask.cpu().bool() == _pattern(*PATTERN_SHAPES[mode])).all()):
        below = ", and below it 1024 rows with 1 in their right half"
        raise ValueError(
            f"sparse_mode={mode:d} gives wrong results on the chip unless atten_mask is "
            f"torch.ones(2048, 2048).triu(1){below if mode == Mode.COMPRESSED_PREFIX else ''}"
        )


@dataclass(frozen=True)
class Masking:
    """The arguments that decide which keys each query sees."""

    mask: torch.Tensor | None = None
    mode: Mode = Mode.DEFAULT
    before: int = UNLIMITED
    after: int = UNLIMITED
    prefix: Sequence[int] | None = None
    is_ragged: bool = False  # The mask may then be larger than a sequence.

    def __post_init__(self) -> None:
        if self.mask is None:
            return
        if self.mask.dtype not in (torch.bool, torch.uint8):
            raise ValueError(f"atten_mask must be bool or uint8, not {self.mask.dtype}")
        shape = PATTERN_SHAPES.get(self.mode)
        if shape and self.mask.shape[-2:] != shape:
            raise ValueError(f"sparse_mode={self.mode:d} takes an atten_mask of shape {shape}")
        if self.mode == Mode.COMPRESSED_PREFIX and self.prefix is None:
            raise ValueError("sparse_mode=6 needs prefix")
        if shape:
            _require_pattern(self.mask, self.mode)

    def hidden(self, batch: int, rows: slice, queries: int, keys: int) -> torch.Tensor | None:
        """Returns a mask that is true where one of the query `rows` must not see a key."""
        if self.mask is None:  # The vendor's op then ignores the mode too.
            return None
        columns = torch.arange(keys, device=self.mask.device)
        ahead = columns - torch.arange(queries, device=self.mask.device)[rows, None]
        if self.mode not in PATTERN_SHAPES:
            height, width = self.mask.shape[-2:]
            covers = height >= queries and width >= keys
            if not (covers if self.is_ragged else (height, width) == (queries, keys)):
                raise ValueError(
                    f"atten_mask must end in the shape {queries, keys} of the queries and keys, "
                    f"not {tuple(self.mask.shape)}"
                )
            hidden = of_batch(self.mask, batch)[..., :queries, :keys][..., rows, :].bool()
            if self.mode == Mode.DEFAULT:
                _require_hidden(self._outside_band(ahead), hidden, "pre_tockens and next_tockens")
            elif self.mode == Mode.PREFIX and self.prefix is not None:
                outside = (ahead > keys - queries) & (columns >= self.prefix[batch])
                _require_hidden(outside, hidden, "the causal triangle and prefix")
            return hidden
        if self.mode == Mode.LEFT_UP_CAUSAL:
            return ahead > 0
        ahead = ahead - (keys - queries)  # The other modes align the last query and the last key.
        if self.mode == Mode.BAND:
            return self._outside_band(ahead)
        if self.mode == Mode.COMPRESSED_PREFIX and self.prefix is not None:
            return (ahead > 0) & (columns >= self.prefix[batch])
        return ahead > 0

    def _outside_band(self, ahead: torch.Tensor) -> torch.Tensor:
        return (ahead > self.after) | (ahead < -self.before)


def _require_hidden(outside: torch.Tensor, hidden: torch.Tensor, region: str) -> None:
    """Raises unless the mask hides all keys outside the region, since the chip skips such tiles."""
    if values_are_real() and (outside & ~hidden).any():
        raise UnsupportedError(
            f"atten_mask shows keys outside {region}, for which the chip's result is undefined"
        )


def of_batch(tensor: torch.Tensor, batch: int) -> torch.Tensor:
    return tensor if tensor.dim() < 4 else tensor[batch if len(tensor) > 1 else 0]
