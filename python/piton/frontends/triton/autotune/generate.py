"""Generates configs for `triton.autotune(configs=[])`, from the kernel's source and any hints."""

from __future__ import annotations

import dataclasses
import itertools
import math
from typing import Any

import triton

from piton import runtime
from piton.errors import InvalidInputError
from piton.frontends.triton.autotune.roles import Role, read_roles

_AXES = ("x", "y", "z", "w", "v", "t")
_HINT_TYPES = {
    "split_params": dict,
    "tiling_params": dict,
    "low_dim_axes": list,
    "reduction_axes": list,
}
_MAX_TILINGS = 24
_ROW_BYTES = 32  # UB aligns rows to this


@dataclasses.dataclass(frozen=True)
class Hints:
    """Triton-Ascend's tuning hints. Each dict maps a size parameter to its length argument."""

    splits: dict[str, str]
    tiles: dict[str, str]
    last_axes: set[str]

    @classmethod
    def checked(cls, key: list[str] | dict[str, str], hints: dict[str, Any]) -> Hints:
        """Validates the hints. Errors use Triton-Ascend's wording, which its tests match.

        Version 3.6 names the axes in the hint `axes`, and version 3.2 in `key`.
        """
        source = "hints.axes" if "axes" in hints else "key"
        key = hints.get("axes", key)
        if not isinstance(key, dict):
            if "axes" in hints or any(hints.get(name) for name in _HINT_TYPES):
                raise InvalidInputError(
                    "hints.axes must be provided when axis metadata is supplied, as a dict. "
                    "Otherwise 'key' must be a dict, not a list"
                )
            return cls({}, {}, set())
        if not key.keys() <= set(_AXES):
            raise InvalidInputError(
                f"All keys in '{source}' must be valid axis names: {' '.join(_AXES)}"
            )
        has_axis_hints = bool(hints.keys() & _HINT_TYPES.keys())
        required = _HINT_TYPES if has_axis_hints else {}
        for name, kind in required.items():
            if not isinstance(hints.get(name), kind):
                raise InvalidInputError(f"{name} must be a {kind.__name__}, not {hints.get(name)}")
            if unknown := [axis for axis in hints[name] if axis.removeprefix("r") not in key]:
                raise InvalidInputError(f"{name} has axes missing from '{source}': {unknown}")
        splits, tiles = (
            {param: key[axis.removeprefix("r")] for axis, param in hints.get(name, {}).items()}
            for name in ("split_params", "tiling_params")
        )
        last = {key[axis.removeprefix("r")] for axis in hints.get("low_dim_axes", ())}
        return cls(splits, tiles, last)


@dataclasses.dataclass
class _Axis:
    """One axis of the problem, and the size parameters that divide it.

    `split` sets each program's share of the length, and `tile` sets the tile size within that
    share.
    """

    length: int
    split: str | None = None
    tile: str | None = None
    is_single_tile: bool = False  # no loop steps along it, so one tile must span it
    split_is_tile: bool = False
    is_masked: bool = True  # if not, its sizes must divide its length
    unit: int = 1  # its sizes are multiples of this


@dataclasses.dataclass(frozen=True)
class Generated:
    """The generated configs, and the lengths that they were made for."""

    configs: list[Any]
    lengths: dict[str, int]  # for each generated parameter, the length of its axis
    keyed_lengths: list[str]  # the arguments whose values the sizes must span or divide

    def sizes_of(self, config: Any) -> dict[str, int]:
        return {name: config.kwargs[name] for name in self.lengths}


def generate_configs(
    function: Any, given: dict[str, Any], supplied: set[str], keys: list[str], hints: Hints
) -> Generated:
    """Generates values for the parameters that a launch leaves out.

    `given` holds the launch's arguments and options. Decorators add the ones named in `supplied`.
    """
    missing = [
        param.name
        for param in function.params
        if param.name not in given and param.name not in supplied and not param.has_default
    ]
    item_bytes = max((arg.element_size() for arg in given.values() if _is_tensor(arg)), default=4)
    roles = read_roles(function)
    axes: dict[str, _Axis] = {}
    for name in missing:
        role = roles.of[name]
        # If the launch fixes each program's share, the tiles divide that share and not the length.
        share = next((e for e in role.extents if e in given and roles.of[e].splits), None)
        hinted = hints.splits.get(name) or hints.tiles.get(name)
        extent = share or hinted or _extent(role, keys, given)
        if extent is None or not isinstance(given.get(extent), int):
            raise _missing(function, name, "the source does not show which length it divides")
        if role.splits - roles.strided_axes.keys() and not _grid_follows(name, missing, given):
            raise _missing(function, name, "the grid does not change with it")
        axis = axes.setdefault(extent, _Axis(max(given[extent], 1)))
        is_split = name in hints.splits or (name not in hints.tiles and bool(role.splits))
        if is_split and axis.split is None:
            axis.split, axis.split_is_tile = name, role.is_tile
        elif axis.tile is None:
            axis.tile, axis.is_single_tile = name, not role.is_step
        else:
            raise _missing(function, name, f"{axis.tile} divides {extent} already")
        axis.is_masked &= role.is_masked and share is None
        if role.is_last_axis or extent in hints.last_axes or len(keys) == 1:
            axis.unit = max(axis.unit, _ROW_BYTES // item_bytes)
        if roles.has_dot:
            axis.unit = 16

    buffering = [{}] if given.get("multibuffer") is not None else [{}, {"multibuffer": False}]
    tilings = _tilings(list(axes.values()), item_bytes, roles.has_dot)
    return Generated(
        [triton.Config(sizes | choice) for sizes in tilings for choice in buffering],
        {name: axis.length for axis in axes.values() for name in (axis.split, axis.tile) if name},
        [extent for extent, axis in axes.items() if axis.is_single_tile or not axis.is_masked],
    )


def _missing(function: Any, name: str, why: str) -> InvalidInputError:
    return InvalidInputError(
        f"Missing required arguments: {[name]}. Autotuning cannot choose it, since {why}",
        function.__name__,
    )


def _grid_follows(name: str, missing: list[str], given: dict[str, Any]) -> bool:
    """Whether the launch's grid function responds to the parameter `name`."""
    grid = given.get("grid")
    if not callable(grid):
        return False
    small = given | dict.fromkeys(missing, 1)
    return bool(grid(small) != grid(small | {name: 1 << 30}) or math.prod(grid(small)) <= 1)


def _is_tensor(arg: Any) -> bool:
    return hasattr(arg, "element_size")


def _extent(role: Role, keys: list[str], given: dict[str, Any]) -> str | None:
    """Returns the argument that most likely holds the length that a size divides."""
    numbers = [name for name in role.extents if isinstance(given.get(name), int)]
    is_size = role.is_tile or role.splits
    only_key = keys if is_size and len(keys) == 1 else []
    return next(iter([name for name in numbers if name in keys] or numbers or only_key), None)


def _tilings(axes: list[_Axis], item_bytes: int, has_dot: bool) -> list[dict[str, int]]:
    """Returns tilings from the largest that could fit UB down, preferring balanced grids."""
    chip = runtime.current().chip
    cores = chip.cube_cores if has_dot else chip.vector_cores
    max_elements = chip.number("memories.UB.bytes") / item_bytes

    def busiest_share(sizes: dict[str, int]) -> float:
        """Returns the busiest core's share of the work."""
        shares = [(axis.length, sizes[axis.split]) for axis in axes if axis.split]
        programs = math.prod(-(-length // share) for length, share in shares)
        return -(-programs // cores) * math.prod(share / length for length, share in shares)

    by_volume: dict[int, list[dict[str, int]]] = {}
    for choice in itertools.product(*(_sizes(axis, cores) for axis in axes)):
        sizes = {name: size for part, _ in choice for name, size in part.items()}
        extents = sorted(extent for _, extent in choice)
        # A dot's three extents make three 2-D tiles, so the largest two bound its memory.
        volume = math.prod(extents[-2:] if has_dot else extents)
        if volume <= max_elements or all(axis.is_single_tile for axis in axes):
            by_volume.setdefault(volume.bit_length(), []).append(sizes)
    # Every tile volume is sampled, since the kernel's other tiles decide which ones fit.
    ranked = [
        sorted(by_volume[volume], key=busiest_share) for volume in sorted(by_volume, reverse=True)
    ]
    interleaved = itertools.chain.from_iterable(itertools.zip_longest(*ranked))
    return list(
        itertools.islice((sizes for sizes in interleaved if sizes is not None), _MAX_TILINGS)
    )


def _sizes(axis: _Axis, cores: int) -> list[tuple[dict[str, int], int]]:
    """Returns each choice of the axis's parameters, with the tile's extent along the axis."""

    def aligned(size: int) -> int:
        size = -(-size // axis.unit) * axis.unit
        return size if axis.is_masked else math.gcd(size, axis.length)

    def powers_up_to(top: int) -> list[int]:
        powers = (1 << n for n in range(top.bit_length()) if 1 << n >= axis.unit)
        return sorted({top, *(size for size in powers if axis.is_masked or top % size == 0)})

    whole = aligned(axis.length) if axis.is_masked else axis.length
    shares = sorted({whole, *(aligned(-(-axis.length // n)) for n in (cores // 8 or 1, cores))})
    if axis.split is None:
        assert axis.tile is not None
        return [
            ({axis.tile: size}, size)
            for size in ([whole] if axis.is_single_tile else powers_up_to(whole))
        ]
    if axis.tile is None:
        sizes = sorted({*shares, *powers_up_to(whole)})
        return [({axis.split: size}, size if axis.split_is_tile else 1) for size in sizes]
    # A share is a whole number of tiles, for loops that make `BLOCK // BLOCK_SUB` trips.
    return [
        ({axis.split: -(-share // size) * size, axis.tile: size}, size)
        for share in shares
        for size in ([share] if axis.is_single_tile else powers_up_to(share))
    ]
