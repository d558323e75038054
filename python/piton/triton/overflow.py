"""An overflow as Triton code expects to catch it, with a way out that is known to work."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

import triton

from piton import errors

# The real compiler's words, which scripts search for.
_REAL_NAMES = {"UB": "ub", "L1": "cbuf", "L0C": "cc"}
_MOST_TILES_SHOWN = 12
_MOST_CONSTANTS_TRIED = 3


class MLIRCompilationError(triton.TritonError):
    """What Triton-Ascend raises when its compiler refuses a kernel."""

    stage_name = "ConvertLinalgIRToBinary"


class CapacityError(errors.CapacityError, MLIRCompilationError, triton.OutOfResources):
    def __init__(
        self,
        found: errors.CapacityError,
        kernel: str,
        constants: dict[str, Any],
        fits: Callable[[dict[str, Any]], bool],
    ) -> None:
        errors.CapacityError.__init__(self, found.reason)
        self.__dict__ |= vars(found) | {"kernel": kernel}
        self.name, self.required, self.limit = self.memory, self.needed, self.available
        self._constants = constants
        self._fits = fits

    def __reduce__(self) -> tuple[Any, ...]:
        state = {name: getattr(self, name) for name in ("memory", "needed", "available", "tiles")}
        return errors.CapacityError, (self.message, self.kernel, self.file, self.line), state

    def __str__(self) -> str:
        return str(errors.Error(self.message, self.kernel, self.file, self.line))

    @functools.cached_property
    def suggestion(self) -> dict[str, Any] | None:
        """Constants with which the kernel fits. Finding them takes compiles, so it is lazy."""
        return next(filter(self._fits, self._smaller_tiles()), None)

    @functools.cached_property
    def message(self) -> str:
        lines = [
            f"{self.memory} overflow: {self.needed} bytes needed, {self.available} available.",
            "Live at the peak:",
        ]
        for tile in self.tiles[:_MOST_TILES_SHOWN]:
            copies = f" x {tile.copies} copies" if tile.copies > 1 else ""
            lines.append(f"  {tile.bytes:>9} B  {tile.what}{copies}  {tile.file}:{tile.line}")
        if rest := self.tiles[_MOST_TILES_SHOWN:]:
            lines.append(f"  {sum(tile.bytes for tile in rest):>9} B  {len(rest)} smaller tiles")
        ways = (
            [", ".join(f"{k}={v}" for k, v in self.suggestion.items())] if self.suggestion else []
        )
        if any(tile.copies > 1 for tile in self.tiles) and self._fits({"multibuffer": False}):
            ways.append("multibuffer=False")
        shrink = -(-self.needed // self.available)
        lines.append(
            f"It would fit with {', or with '.join(ways)}."
            if ways
            else f"Make the tiles {shrink} times smaller, and loop over them."
        )
        real_name = _REAL_NAMES.get(self.memory, self.memory.lower())
        lines.append(
            f"({real_name} overflow, requires {8 * self.needed} bits "
            f"while {8 * self.available} bits available!)"
        )
        return "\n".join(lines)

    def _smaller_tiles(self) -> Iterator[dict[str, int]]:
        """Halves each constant that looks like a tile's extent, then all of them together."""
        extents = {
            int(n)
            for tile in self.tiles
            for shape in re.findall(r"\[(.*)\]", tile.what)
            for n in shape.split("x")
        }
        sizes = {k: v for k, v in self._constants.items() if type(v) is int and v > 1}
        named = {
            k: v for k, v in sizes.items() if re.search("block|tile|sub|^b.$", k, re.IGNORECASE)
        }
        pool = named or sizes
        likely = {k: v for k, v in pool.items() if v in extents} or pool
        first = max(1, (self.needed // self.available).bit_length() - 1)
        largest = sorted(likely, key=likely.__getitem__, reverse=True)[:_MOST_CONSTANTS_TRIED]
        for halvings in range(first, first + 3):
            for name in largest:
                yield {name: _halved(likely[name], halvings)}
        for halvings in range(1, first + 5):
            yield {name: _halved(size, halvings) for name, size in likely.items()}


def _halved(size: int, times: int) -> int:
    return 1 << max((size - 1).bit_length() - times, 0)
