"""Chip files: reading them, and the built-in ones in this folder. docs/chips.md has the format."""

from __future__ import annotations

import dataclasses
import functools
import math
import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from piton import _core
from piton.errors import InvalidInputError

FORMAT = 1
BASES = ("documented", "measured", "inferred", "fitted", "vendor-model", "assumed")
# Releases of AscendNPU-IR, by how they differ from the chip files, which describe 1.1.
RELEASES: dict[str, dict[str, float]] = {
    "1.1": {},
    "1.0": {"compiler.padding_stalls": 1},
    "2025": {"compiler.padding_stalls": 1, "compiler.tests_nan": 0},
}
_BACKED = {"documented", "measured", "inferred", "fitted"}
_FOLDER = Path(__file__).parent
_HEADER = ("format", "name", "extends", "borrows", "about")
_OWN_ALWAYS = ("cores.", "memories.", "routes.")  # what a chip cannot borrow
_MAX_FILE_BYTES = 1 << 20


@dataclasses.dataclass(frozen=True)
class Figure:
    value: float | str
    basis: str
    source: str


@dataclasses.dataclass(frozen=True, eq=False)
class Chip:
    name: str
    figures: dict[str, Figure]

    @functools.cached_property
    def core(self) -> _core.Chip:
        values = {key: figure.value for key, figure in self.figures.items()}
        unmeasured = {key for key, figure in self.figures.items() if figure.basis not in _BACKED}
        return _core.Chip(self.name, values, unmeasured)

    def replacing(self, values: Mapping[str, float]) -> Chip:
        """The same chip with other values for some of its figures."""
        changed = {
            key: dataclasses.replace(self.figures[key], value=float(value))
            for key, value in values.items()
        }
        return Chip(self.name, self.figures | changed)

    def number(self, key: str) -> float:
        return float(self.figures[key].value)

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
        per_cycle = 2 * fractal / self.number("costs.mmad_f16.per_unit")
        return per_cycle * self.cube_cores * self.mhz / 1e6

    def roofline_us(self, nbytes: int, flops: int) -> float:
        return max(nbytes / self.number("hbm.gb_per_s") / 1e3, flops / self.cube_tflops / 1e6)


def names() -> list[str]:
    """The built-in chips. Files whose names start with an underscore are only there to extend."""
    stems = (path.stem for path in _FOLDER.glob("[!_]*.toml"))
    return sorted(stems, key=lambda name: (not name.startswith("910B"), name))


def split_release(chip: str) -> tuple[str, str]:
    base, at, release = chip.rpartition("@")
    if not at or Path(chip).is_file():
        return chip, ""
    if release not in RELEASES:
        raise InvalidInputError(
            f"unknown compiler release '{release}': give one of {', '.join(RELEASES)}"
        )
    return base, release


def load(chip: str | os.PathLike[str]) -> Chip:
    """A built-in chip by its name, with or without `Ascend` before it, or a chip file.

    Either may end in `@` and one of `RELEASES`, for what that release of the compiler does.
    """
    base, release = split_release(str(chip))
    if release:
        return _with_release(load(base), release)
    wanted = str(chip).lower().removeprefix("ascend")
    for name in names():
        if name.lower() == wanted:
            return _built_in(name)
    if Path(chip).is_file():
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
    name, figures = _read(path, ())
    chip = Chip(name, figures)
    try:
        _ = chip.core
    except InvalidInputError as error:
        raise InvalidInputError(f"{path}: {error}") from None
    return chip


def _parse(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise InvalidInputError(f"{path}: a chip file has at most {_MAX_FILE_BYTES} bytes")
        data = path.read_bytes()
        is_utf16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))
        return tomllib.loads(data.decode("utf-16" if is_utf16 else "utf-8-sig"))
    except (OSError, UnicodeError, RecursionError, tomllib.TOMLDecodeError) as error:
        raise InvalidInputError(f"{path}: {error}") from None


def _read(path: Path, extended_by: tuple[Path, ...]) -> tuple[str, dict[str, Figure]]:
    if path.resolve() in extended_by:
        raise InvalidInputError(f"{path}: the file extends itself")
    table = _parse(path)
    if table.get("format") != FORMAT:
        raise InvalidInputError(
            f"{path}: expected `format = {FORMAT}`, found {table.get('format')!r}"
        )
    inherited: dict[str, Figure] = {}
    if "extends" in table:
        built_in = _FOLDER / f"{table['extends']}.toml"
        base = built_in if built_in.is_file() else path.parent / str(table["extends"])
        _, inherited = _read(base, (*extended_by, path.resolve()))
    if "borrows" in table and path.parent == _FOLDER:
        lender = load(str(table["borrows"]))
        inherited |= {
            key: Figure(figure.value, "assumed", f"as on the {lender.name}")
            for key, figure in lender.figures.items()
            if not key.startswith(_OWN_ALWAYS)
        }
    own = dict(
        _flatten(
            path, {k: v for k, v in table.items() if k not in _HEADER}, "", "assumed", path.name
        )
    )
    for key, figure in own.items():
        # A misspelt key would otherwise change nothing, and say nothing.
        is_built_in = path.parent == _FOLDER
        if (
            inherited
            and not is_built_in
            and type(figure.value) is not type(getattr(inherited.get(key), "value", None))
        ):
            problem = (
                "has the wrong type"
                if key in inherited
                else "is not a figure of the chip that it extends"
            )
            raise InvalidInputError(f"{path}: {key} {problem}")
    return str(table.get("name", path.stem)), inherited | own


def _flatten(
    path: Path, table: dict[str, Any], prefix: str, basis: str, source: str
) -> Iterator[tuple[str, Figure]]:
    """`basis` and `source` hold for all in their table, unless an inner table has its own."""
    basis, source = table.get("basis", basis), str(table.get("source", source))
    if basis not in BASES:
        raise InvalidInputError(f"{path}: {prefix}basis must be one of {', '.join(BASES)}")
    for key, value in table.items():
        name = prefix.removesuffix(".") if key == "value" else prefix + key
        if key in ("basis", "source"):
            continue
        if isinstance(value, dict):
            yield from _flatten(path, value, f"{name}.", basis, source)
        elif isinstance(value, str):
            yield name, Figure(value, basis, source)
        elif type(value) in (int, float) and math.isfinite(value) and value >= 0:
            yield name, Figure(float(value), basis, source)
        else:
            raise InvalidInputError(f"{path}: {name} must be text or a number that is not negative")
