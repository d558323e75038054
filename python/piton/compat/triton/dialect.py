"""Rewrites a module of any supported Triton in the dialect of Triton 3.6.

Triton-Ascend is a fork of that version, so the importer and the vendor's toolchain read one form.
"""

from __future__ import annotations

import re

from piton.compat.triton import block_pointers
from piton.compat.triton.versions import INSTALLED

# These are Triton 3.6's numbers for the two parts of a cache policy.
_CACHE = {"none": 1, "ca": 2, "cg": 3, "wb": 4, "cs": 5, "wt": 6, "cv": 7}
_EVICT = {"evict_normal": 1, "evict_first": 2, "evict_last": 3}

_ACCESS_WITH_POLICY = re.compile(
    r'(?P<op>"tt\.(?:load|store|descriptor_load)"\([^)]*\))(?: <\{'
    r"(?:cachePolicy = #tt\.cache_policy<cache_modifier = (?P<cache>\w+), "
    r"eviction_policy = (?P<evict>\w+)>(?:, )?)?(?P<others>[^}]*)\}>)?"
)


def _with_cache_and_evict(access: re.Match[str]) -> str:
    cache, evict = _CACHE[access["cache"] or "none"], _EVICT[access["evict"] or "evict_normal"]
    others = f", {access['others']}" if access["others"] else ""
    return f"{access['op']} <{{cache = {cache} : i32, evict = {evict} : i32{others}}}>"


def as_triton_36(text: str) -> str:
    """Converts a module's generic form, by undoing each later version's changes in turn."""
    if INSTALLED >= (3, 9):
        text = _ACCESS_WITH_POLICY.sub(_with_cache_and_evict, text)
        text = text.replace(', "constant">', ">")
    if INSTALLED >= (3, 8):
        text = re.sub(
            r'("tt\.(?:load|store)"\([^)]*\) <\{)', r"\1boundaryCheck = array<i32>, ", text
        )
        text = re.sub(r"!tt\.tensordesc<(\w+)>", r"!tt.tensordesc<tensor<\1>>", text)
    if INSTALLED >= (3, 7):
        text = re.sub(r'"ttg\.barrier"\(\) <\{[^}]*\}>', '"gpu.barrier"()', text)
    return block_pointers.to_ops(text)
