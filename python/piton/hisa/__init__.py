"""HISA selects the tokens that sparse attention reads. docs/hisa/README.md has the contract.

This package needs only PyTorch. Triton and Piton's core are imported when a back end uses them.
"""

from piton.hisa.backends import available_backends, last_backend
from piton.hisa.cache import PagedKeyCache
from piton.hisa.packed import hisa_select_packed, hisa_select_windows
from piton.hisa.paged import DecodeState, hisa_select_paged
from piton.hisa.plain import dsa_select, hisa_select
from piton.hisa.reference import dsa_reference, hisa_reference
from piton.hisa.verify import check_selection

__all__ = [
    "DecodeState",
    "PagedKeyCache",
    "available_backends",
    "check_selection",
    "dsa_reference",
    "dsa_select",
    "hisa_reference",
    "hisa_select",
    "hisa_select_packed",
    "hisa_select_paged",
    "hisa_select_windows",
    "last_backend",
]
