"""Detects installed packages that conflict with Piton, before their import fails obscurely."""

from __future__ import annotations

import functools
import importlib.metadata
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from piton.errors import UnsupportedError

Series = tuple[int, int]  # a release without its patch number, such as (2, 10)


def series_of(version: str) -> Series:
    found = re.match(r"(\d+)\.(\d+)", version)
    return (int(found[1]), int(found[2])) if found else (0, 0)


@dataclass(frozen=True)
class Supported:
    """The releases of a package that Piton is tested with. pyproject.toml has the same ranges."""

    package: str
    oldest: Series
    newest: Series

    @property
    def requirement(self) -> str:
        major, minor = self.newest
        return f"{self.package}>={self.oldest[0]}.{self.oldest[1]},<{major}.{minor + 1}"

    def complaint(self, version: str, folder: Path) -> str | None:
        """Says what is wrong with the version that is installed in `folder`, if anything is."""
        if self.oldest <= series_of(version) <= self.newest:
            return None
        oldest, newest = (f"{major}.{minor}" for major, minor in (self.oldest, self.newest))
        return (
            f"{self.package} is {version} (in {folder.parent}), and Piton supports {oldest} to "
            f"{newest}. Run: pip install '{self.requirement}'"
        )


TORCH = Supported("torch", (2, 10), (2, 16))
TRITON = Supported("triton", (3, 6), (3, 9))

_AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"


@functools.cache
def check() -> None:
    """Raises one error that lists every conflict, without importing PyTorch or Triton."""
    conflicts = [*_triton_conflicts(), *_version_conflicts(TORCH, "version.py")]
    conflicts += _torch_npu_conflicts()
    if conflicts:
        raise UnsupportedError(
            "Piton cannot run in this Python environment:\n"
            + "".join(f"- {conflict}\n" for conflict in conflicts)
            + "To leave this environment as it is, install Piton in a new one (python -m venv)."
        )


def _folder_of(package: str) -> Path | None:
    """Returns the folder from which a package would be imported, or None if it is not installed.

    A folder with no `__init__.py` is left over from an uninstall, and does not count.
    """
    spec = importlib.util.find_spec(package)
    return Path(spec.origin).parent if spec and spec.origin else None


def _triton_conflicts() -> Iterator[str]:
    folder = _folder_of("triton")
    same_site = [str(folder.parent)] if folder else []
    ascend = list(importlib.metadata.distributions(name="triton-ascend", path=same_site))
    if ascend:
        yield (
            f"triton-ascend {ascend[0].version} is installed, and it and stock Triton overwrite "
            "each other's files. Run: pip uninstall triton-ascend triton && "
            f"pip install '{TRITON.requirement}'"
        )
        return
    yield from _version_conflicts(TRITON, "__init__.py")


def _version_conflicts(supported: Supported, file: str) -> Iterator[str]:
    if (folder := _folder_of(supported.package)) is None:
        yield f"{supported.package} is not installed. Run: pip install '{supported.requirement}'"
    elif (folder / file).is_file():
        # Forks install under other names, so the version is read from the source, not the metadata.
        found = re.search(rb"^__version__ = ['\"]([\w.+-]+)", (folder / file).read_bytes(), re.M)
        if found and (complaint := supported.complaint(found[1].decode(), folder)):
            yield complaint


def _torch_npu_conflicts() -> Iterator[str]:
    loaded = getattr(sys.modules.get("torch_npu"), "__file__", None)
    if loaded and not Path(loaded).is_relative_to(Path(__file__).parents[1]):
        yield (
            "Huawei's torch_npu is already imported, and owns the npu device. Start Python with "
            f"{_AUTOLOAD}=0, and call piton.install() before any import of torch_npu"
        )
    elif "torch" not in sys.modules and os.environ.get(_AUTOLOAD, "1") == "1":
        for found in importlib.metadata.distributions(name="torch-npu"):
            if found.entry_points.select(group="torch.backends"):
                yield (
                    f"Huawei's torch_npu {found.version} is installed, and PyTorch would load it "
                    f"in place of Piton's. Set {_AUTOLOAD}=0, or run: pip uninstall torch-npu"
                )
                return
