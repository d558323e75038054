"""This module stands in for `triton.backends.ascend.utils`, less the helpers that need the SDK."""

from __future__ import annotations

import enum
import logging
import os

from piton import runtime


class AscendArchGen(enum.IntEnum):
    LEGACY = enum.auto()  # the 910B and A3 chips, among others
    GEN5 = enum.auto()  # the 950
    GEN6 = enum.auto()  # the 960


_PREFIXES = {
    AscendArchGen.GEN6: ("ascend910_96", "ascend960"),
    AscendArchGen.GEN5: ("ascend910_95", "ascend950"),
    AscendArchGen.LEGACY: ("ascend910a", "ascend910b", "ascend910d", "ascend910_93", "ascend310b"),
}
_UB_KIB = {AscendArchGen.LEGACY: 192, AscendArchGen.GEN5: 256, AscendArchGen.GEN6: 320, None: 0}
_L0_KIB: dict[AscendArchGen | None, tuple[int, int, int]] = {
    AscendArchGen.LEGACY: (64, 64, 128),
    AscendArchGen.GEN5: (64, 64, 256),
}
_REGISTER_FILE_KIB = 128


def _known_generation(arch: str | None) -> AscendArchGen | None:
    """Returns a chip's generation. With no name, the chip is the target's."""
    name = (f"Ascend{runtime.current().target.name}" if arch is None else arch).lower()
    return next((each for each, names in _PREFIXES.items() if name.startswith(names)), None)


def arch_generation(arch: str | None = None) -> AscendArchGen:
    return _known_generation(arch) or AscendArchGen.LEGACY


def is_register_based_arch(arch: str | None = None) -> bool:
    return arch_generation(arch) != AscendArchGen.LEGACY


def is_compile_on_910_95(arch: str | None = None) -> bool:
    return arch_generation(arch) == AscendArchGen.GEN5


def ub_size_in_kbytes_for_arch(arch: str) -> int:
    return _UB_KIB[_known_generation(arch)]


def l0_size_in_kbytes_for_arch(arch: str) -> tuple[int, int, int]:
    return _L0_KIB.get(_known_generation(arch), (0, 0, 0))


def rf_size_in_kbytes_for_arch(arch: str | None = None) -> int | None:
    return _REGISTER_FILE_KIB if is_register_based_arch(arch) else None


def is_ffts_supported(arch: str) -> bool:
    return not is_register_based_arch(arch) and arch not in ("Ascend910A", "Ascend310B4")


def get_logger(logger_name: str, logger_level_str: str) -> logging.Logger:
    logger = logging.getLogger(logger_name)
    logger.setLevel(logger_level_str.upper())
    return logger


def get_ascend_arch_from_env() -> str:
    return os.environ.get("TRITON_ASCEND_ARCH", "")


def triton_support_ffts() -> bool:
    return True


def triton_enable_libdevice_simt() -> bool:
    return False
