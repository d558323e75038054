"""`triton.language.extra.cann.extension`: Ascend's additions to the language."""

from piton.triton.extension.buffers import address_space as ascend_address_space
from piton.triton.extension.cores import (
    PIPE,
    compile_hint,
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
from piton.triton.extension.unavailable import (
    CORE,
    MODE,
    FixpipeDMAMode,
    FixpipeDualDstMode,
    copy,
    copy_from_ub_to_l1,
    custom,
    debug_barrier,
    fixpipe,
    register_custom_op,
)

__all__ = [
    "CORE",
    "MODE",
    "PIPE",
    "FixpipeDMAMode",
    "FixpipeDualDstMode",
    "ascend_address_space",
    "cast",
    "compile_hint",
    "copy",
    "copy_from_ub_to_l1",
    "custom",
    "debug_barrier",
    "extract_slice",
    "fixpipe",
    "flip",
    "gather_out_to_ub",
    "get_element",
    "index_put",
    "index_select_simd",
    "insert_slice",
    "multibuffer",
    "parallel",
    "register_custom_op",
    "scatter_ub_to_out",
    "scope",
    "sort",
    "sub_vec_id",
    "sub_vec_num",
    "sync_block_all",
    "sync_block_set",
    "sync_block_wait",
]
