"""`triton.language.extra.cann.extension`: Ascend's additions to the language."""

from piton.triton.extension.cores import (
    PIPE,
    compile_hint,
    custom,
    multibuffer,
    parallel,
    scope,
    sub_vec_id,
    sub_vec_num,
    sync_block_all,
    sync_block_set,
    sync_block_wait,
)
from piton.triton.extension.indexing import (
    gather_out_to_ub,
    index_put,
    index_select_simd,
    scatter_ub_to_out,
)
from piton.triton.extension.tiles import cast, extract_slice, flip, get_element, insert_slice, sort

__all__ = [
    "PIPE",
    "cast",
    "compile_hint",
    "custom",
    "extract_slice",
    "flip",
    "gather_out_to_ub",
    "get_element",
    "index_put",
    "index_select_simd",
    "insert_slice",
    "multibuffer",
    "parallel",
    "scatter_ub_to_out",
    "scope",
    "sort",
    "sub_vec_id",
    "sub_vec_num",
    "sync_block_all",
    "sync_block_set",
    "sync_block_wait",
]
