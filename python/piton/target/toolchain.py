"""The releases of the vendor's toolchain that Piton models, as `toolchains.toml` describes them."""

from __future__ import annotations

import dataclasses
import functools
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from piton import _core
from piton.errors import InvalidInputError
from piton.target.added_toolchain import ADDED, added_front_end

_TABLE = tomllib.loads(Path(__file__).with_name("toolchains.toml").read_text(encoding="utf-8"))
_NEWEST: str = _TABLE["default"]
RELEASES: list[str] = list(_TABLE["releases"])


@dataclasses.dataclass(frozen=True, eq=False)
class Toolchain:
    release: str
    front_end: str  # the series of Triton-Ascend that goes with it: "3.2" or "3.6"
    choices: Mapping[str, bool]  # how it lowers a kernel, by the names in src/target/toolchain.h
    option_defaults: Mapping[str, Any]  # for the launch options that Piton models

    @property
    def core(self) -> _core.Toolchain:
        """The lowering choices, as the C++ core takes them."""
        return _core.Toolchain(**self.choices)

    def choosing(self, choices: Mapping[str, bool]) -> Toolchain:
        """Returns this toolchain with some of its lowering choices changed."""
        return dataclasses.replace(self, choices={**self.choices, **choices})


def default_release() -> str:
    """Returns the release of a target that names none. PITON_TOOLCHAIN can choose it."""
    chosen = os.environ.get("PITON_TOOLCHAIN")
    if not chosen or chosen == ADDED:
        # A compiler of the user's own counts as the newest release that has its front end.
        series = added_front_end()
        suiting = (each for each in RELEASES if toolchain_of_release(each).front_end == series)
        return next(suiting, _NEWEST)
    for release in RELEASES:
        if chosen in (release, f"{release}.0"):
            return release
    raise InvalidInputError(
        f"PITON_TOOLCHAIN must be `added` or one of {', '.join(RELEASES)}, not {chosen!r:.60}"
    )


@functools.cache
def toolchain_of_release(release: str) -> Toolchain:
    if release not in RELEASES:
        raise InvalidInputError(
            f"unknown compiler release '{release}': give one of {', '.join(RELEASES)}"
        )
    entry = _TABLE["releases"][release]
    choices, defaults = entry.get("choices", {}), entry.get("option_defaults", {})
    if "extends" not in entry:
        return Toolchain(release, entry["front_end"], choices, defaults)
    base = toolchain_of_release(entry["extends"])
    return Toolchain(
        release,
        entry.get("front_end", base.front_end),
        {**base.choices, **choices},
        {**base.option_defaults, **defaults},
    )
