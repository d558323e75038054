"""Chips: the built-in ones in this folder, and files that extend them (docs/reference/chips.md)."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from piton import _core
from piton.chips.figures import BASES as BASES
from piton.chips.figures import FORMAT as FORMAT
from piton.chips.figures import HEADER, read_figures
from piton.chips.figures import Figure as Figure
from piton.errors import InvalidInputError
from piton.support.spelling import suggestion

# Releases of AscendNPU-IR, by how they differ from the chip files, which describe 1.1.
RELEASES: dict[str, dict[str, float]] = {
    "1.1": {},
    "1.0": {"compiler.padding_stalls": 1},
    "2025": {"compiler.padding_stalls": 1, "compiler.tests_nan": 0},
}
_BACKED = {"documented", "measured", "inferred", "fitted"}
_FOLDER = Path(__file__).parent
_OWN_ALWAYS = ("cores.", "memories.", "routes.")  # what a chip cannot borrow
_LONGEST_CHAIN = 32  # of files that extend each other


@dataclasses.dataclass(frozen=True, eq=False)
class Chip:
    name: str
    figures: dict[str, Figure]

    @functools.cached_property
    def core(self) -> _core.Chip:
        values = {key: figure.value for key, figure in self.figures.items()}
        unmeasured = {key for key, figure in self.figures.items() if figure.basis not in _BACKED}
        return _core.Chip(self.name, values, unmeasured)

    @functools.cached_property
    def digest(self) -> str:
        """It is the same for two chips exactly if their names and their figures are."""
        return hashlib.sha256(repr((self.name, self.figures)).encode()).hexdigest()[:32]

    def replacing(self, values: Mapping[str, float]) -> Chip:
        """The same chip with other values for some of its figures."""
        changed = {
            key: dataclasses.replace(self.figures[key], value=float(value))
            for key, value in values.items()
        }
        return Chip(self.name, self.figures | changed)

    def number(self, key: str) -> float:
        if key not in self.figures or isinstance(value := self.figures[key].value, str):
            raise InvalidInputError(f"chip {self.name} lacks a number for {key}")
        return float(value)

    @property
    def mhz(self) -> float:
        return self.number("clock_mhz")

    @property
    def cube_cores(self) -> int:
        return int(self.number("ai_cores"))

    @property
    def vector_cores(self) -> int:
        separate = self.figures.get("cores.aiv.per_ai_core")
        return self.cube_cores * (int(separate.value) if separate else 1)

    @functools.cached_property
    def cube_tflops(self) -> float:
        """The peak in fp16."""
        fractal = self.number("cube.fractal_rows") ** 2 * self.number("cube.fractal_row_bytes") / 2
        if not (cycles := self.number("costs.mmad_f16.per_unit")):
            raise InvalidInputError("costs.mmad_f16.per_unit must be a positive number")
        return 2 * fractal / cycles * self.cube_cores * self.mhz / 1e6

    def roofline_us(self, nbytes: int, flops: int) -> float:
        return max(nbytes / self.number("hbm.gb_per_s") / 1e3, flops / self.cube_tflops / 1e6)


def names() -> list[str]:
    """The built-in chips. Files whose names start with an underscore are only there to extend."""
    stems = (path.stem for path in _FOLDER.glob("[!_]*.toml"))
    return sorted(stems, key=lambda name: (not name.startswith("910B"), name))


def split_release(chip: str) -> tuple[str, str]:
    base, at, release = chip.rpartition("@")
    if not at or os.path.isfile(chip):
        return chip, ""
    if release not in RELEASES:
        raise InvalidInputError(
            f"unknown compiler release '{release}': give one of {', '.join(RELEASES)}"
        )
    return base, release


def absolute(chip: str | os.PathLike[str]) -> str:
    """A name by which `load` finds the same chip from any working directory."""
    is_file = os.path.isfile(split_release(str(chip))[0])
    return os.path.abspath(chip) if is_file else str(chip)


def load(chip: str | os.PathLike[str]) -> Chip:
    """A built-in chip by its name, with or without `Ascend` before it, or a chip file.

    Either may end in `@` and one of `RELEASES`, for what that release of the compiler does.
    """
    base, release = split_release(str(chip))
    if release:
        return _with_release(load(base), release)
    for name in names():
        if _is_named(name, str(chip)):
            return _built_in(name)
    if os.path.isfile(chip):
        return _read_chip(Path(chip))
    raise InvalidInputError(
        f"unknown chip '{chip}': give a chip file, or one of {', '.join(names())}"
    )


@functools.cache
def _built_in(name: str) -> Chip:
    return _read_chip(_FOLDER / f"{name}.toml")


@functools.lru_cache(maxsize=64)
def _with_release(chip: Chip, release: str) -> Chip:
    return Chip(f"{chip.name}@{release}", chip.replacing(RELEASES[release]).figures)


def _read_chip(path: Path) -> Chip:
    chip = Chip(*_read(path, ()))
    try:
        _ = chip.core, chip.cube_tflops, chip.number("hbm.bytes")
    except InvalidInputError as error:
        raise InvalidInputError(f"{path}: {error}") from None
    return chip


def _read(path: Path, extended_by: tuple[str, ...]) -> tuple[str, dict[str, Figure]]:
    header, own = read_figures(path)
    is_built_in, chain = path.parent == _FOLDER, (*extended_by, os.path.realpath(path))
    if chain[-1] in extended_by:
        raise InvalidInputError(f"{path}: the file extends itself")
    if len(chain) > _LONGEST_CHAIN:
        raise InvalidInputError(f"{path}: more than {_LONGEST_CHAIN} files extend each other")
    inherited: dict[str, Figure] = {}
    if "extends" in header:
        _, inherited = _read(_extended(path, header["extends"]), chain)
    if "borrows" in header and is_built_in:
        lender = load(header["borrows"])
        inherited |= {
            key: Figure(figure.value, "assumed", f"as on the {lender.name}")
            for key, figure in lender.figures.items()
            if not key.startswith(_OWN_ALWAYS)
        }
    # A misspelt key would otherwise change nothing, and say nothing.
    for key, figure in own.items() if inherited and not is_built_in else ():
        if key not in inherited:
            hint = suggestion(key, [*inherited, *HEADER])
            raise InvalidInputError(
                f"{path}: {key} is not a figure of the chip that it extends{hint}"
            )
        if type(figure.value) is not type(inherited[key].value):
            wanted = "text" if isinstance(inherited[key].value, str) else "a number, without quotes"
            raise InvalidInputError(f"{path}: {key} has the wrong type: it must be {wanted}")
    name = header.get("name", path.stem)
    return name.encode(errors="backslashreplace").decode(), inherited | own


def _extended(path: Path, base: str) -> Path:
    places = [_FOLDER / f"{base}.toml", path.parent / base]
    places += [_FOLDER / f"{name}.toml" for name in names() if _is_named(name, base)]
    for place in filter(os.path.isfile, places):
        return place
    raise InvalidInputError(
        f"{path}: it extends {base!r:.200}, which is neither a chip file nor one of "
        + ", ".join(names())
    )


def _is_named(name: str, given: str) -> bool:
    return name.lower() == given.strip().lower().removeprefix("ascend")
