"""A target is what Piton compiles for and times on: a chip and a release of the vendor's toolchain.

The chip is the hardware, read from a chip file. The toolchain holds a release's option defaults and
lowering choices. Users name both at once, as in `--chip 910B3@1.0`. See docs/reference/chips.md.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from piton import _core
from piton.target import chip_files
from piton.target.chip import Chip
from piton.target.toolchain import Toolchain, default_release, toolchain_of_release


@dataclasses.dataclass(frozen=True, eq=False)
class Target:
    name: str  # the chip's name, followed by `@` and the release if the user gave one
    chip: Chip
    toolchain: Toolchain

    @functools.cached_property
    def core(self) -> _core.Target:
        """The same target, as the C++ core takes it."""
        return _core.Target(self.chip.core, self.toolchain.core)

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the name, the chip's parameters and the toolchain, for cache keys."""
        contents = (self.name, self.chip.parameters, self.toolchain)
        return hashlib.sha256(repr(contents).encode()).hexdigest()[:32]

    def __reduce__(self) -> tuple[type[Target], tuple[str, Chip, Toolchain]]:
        """Pickles the fields alone, since the cached C++ object cannot be pickled."""
        return Target, (self.name, self.chip, self.toolchain)

    def replacing(self, values: Mapping[str, float]) -> Target:
        """Returns this target with other values for some of the chip's parameters."""
        return Target(self.name, self.chip.replacing(values), self.toolchain)


def load_target(name: str | os.PathLike[str]) -> Target:
    """Loads a built-in chip by name, or a chip file. Either may end in `@` and a release."""
    chip, release = split_release(str(name))
    path = chip_files.find(chip)
    read = _read_built_in if chip_files.is_built_in(path) else _read
    return read(path, release, default_release())


def split_release(name: str) -> tuple[str, str]:
    """Splits `910B3@1.0` into the chip and the release. The release is empty if none is named."""
    chip, at, release = name.rpartition("@")
    if not at or os.path.isfile(name):
        return name, ""
    return chip, toolchain_of_release(release).release


def absolute_name(name: str | os.PathLike[str]) -> str:
    """Returns a name by which `load_target` finds the same target from any working directory."""
    chip, _ = split_release(str(name))
    return os.path.abspath(name) if os.path.isfile(chip) else str(name)


def _read(path: Path, release: str, default: str) -> Target:
    chip, toolchain = chip_files.read(path)
    if release:
        return Target(f"{chip.name}@{release}", chip, toolchain_of_release(release))
    return Target(chip.name, chip, toolchain or toolchain_of_release(default))


_read_built_in = functools.cache(_read)
