"""Lists the launch options of each series of Triton-Ascend, by what they mean to Piton.

Each table maps an option to its default. The options that Piton models are not here, since their
defaults come from the toolchain.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class OptionNames:
    # These can change the time on a chip. A launch that sets one says so under `uncalibrated`.
    not_modelled: Mapping[str, Any]
    # These mean nothing on an A2 or A3 chip, or are read only by Triton's front end.
    inert: Mapping[str, Any]
    # These once changed the program, and this series ignores them.
    retired: Mapping[str, Any]
    # This series raises `KeyError` for these, which a GPU or another series takes.
    unknown: Mapping[str, Any]
    # These select the 950's SIMT mode, unless they have their default.
    for_950: Mapping[str, Any]

    @property
    def defaults(self) -> dict[str, Any]:
        return {**self.not_modelled, **self.inert, **self.retired, **self.unknown, **self.for_950}


def _unset(names: str) -> dict[str, None]:
    return dict.fromkeys(names.split())


_NOT_MODELLED: dict[str, Any] = {
    "disable_size_align_for_cast": False,
    "enable_flatten": None,
    "enable_hivm_auto_cv_balance": False,
    "enable_ubuf_saving": False,
    "inject_block_all": False,
    "sync_solver": True,
    "unit_flag": False,
}
_INERT: dict[str, Any] = {
    "allowed_dot_input_precisions": ("ieee", "hf32"),
    "compile_mode": None,
    "debug": False,
    "default_dot_input_precision": "ieee",
    "deprecated_fp8_dot_operand_dtypes": (),
    "enable_fp_fusion": True,
    "ir_override": None,  # a file of the vendor's IR, which is used in place of a compile
    "max_num_imprecise_acc_default": 0,
    "num_ctas": 1,
    "num_warps": 32,
    "sanitize_overflow": False,
    "supported_fp8_dtypes": ("fp8e5", "fp8e4b15", "fp8e4nv", "fp8e4b8", "fp8e5b16"),
    "warp_size": 32,
} | _unset(
    """allow_fp8e4nv arch auto_vectorize_v2_max_fused_ops_num bisheng_options cluster_dims
    deprecated_fp8_dtypes disable_fma disable_tightly_coupled_buffer_reuse enable_auto_vectorize_v2
    enable_bishengir_simt_optimization enable_cce_vf_auto_sync enable_cce_vf_remove_membar
    enable_persistent enable_simt_reorder_instruction enable_vf_fusion enable_warp_specialization
    extern_libs force_simt_template instrumentation_mode kernel_name llvm_version mix_mode
    optimize_epilogue prevec_max_fused_ops_num shared_mem_dynamic_size stream use_bytecode
    vf_merge_level"""
)
_RETIRED_IN_3_6: dict[str, Any] = {
    "add_auto_scheduling": False,
    "auto_blockify_size": 1,
    "auto_tile_and_bind_subblock": True,
    "enable_drop_unit_dims": None,
    "enable_mask_fallback_conversion": False,
    "enable_nd2nz_on_vector": False,
    "enable_select_analysis": True,
    "enable_sync_block_lock": False,
    "optimize_dynamic_offset": False,
}
_ONLY_FOR_950_IN_3_6 = {"enable_mixed_cv": None, "hfusion_enable_multiple_consumer_fusion": False}
_REMOVED_IN_3_6 = _unset(
    "num_buffers_warp_spec num_consumer_groups reg_dec_producer reg_inc_consumer simt_stack_limit"
)

_SERIES_3_2 = OptionNames(
    not_modelled=_NOT_MODELLED | _RETIRED_IN_3_6 | _ONLY_FOR_950_IN_3_6,
    inert=_INERT | _REMOVED_IN_3_6 | {"num_stages": 1},
    retired={},
    unknown=_unset("launch_cooperative_grid maxnreg"),
    for_950={"compile_on_910_95": False, "force_simt_only": False, "parallel_mode": "simd"},
)

_SERIES_3_6 = OptionNames(
    not_modelled=_NOT_MODELLED
    | {
        "block_batching_axis": -1,
        "block_batching_factor": "auto",
        "block_batching_layout": "auto",
        "enable_graph_optimize": True,
        "enable_hivm_batch_matmul": None,
        "enable_preload": False,
        "rule_mask": None,
    },
    inert=_INERT
    | _ONLY_FOR_950_IN_3_6
    | _unset(
        """backend_name buf_slot_num_of_crosscore buf_slot_num_of_gm buf_slot_num_of_veccore
        code_motion compile_on_910_95 enable_buffer_insert_optimization
        enable_cross_if_fusion enable_cube_block_merge enable_dynamic_cv_pipeline enable_linearize
        enable_outer_main_loop enable_ub_refine_opt enable_vf_stack_limit
        force_explicit_load_transpose graph_optimize_emit_remarks
        graph_optimize_max_rewrites_per_function graph_optimize_rule_mask
        graph_optimize_ub_capacity_bytes grid_num_tiles has_auto_blockify_blacklist_op
        inter_cache_num intra_cache_num launch_cooperative_grid limit_auto_multi_buffer_buffer
        load_cache_num ops_reorder parallel_mode plan_memory_strategy profile_scratch_size
        simt_optimization_mode simt_reorder_instruction storage_align superblock_factor
        vf_fusion_mode"""
    ),
    retired=_RETIRED_IN_3_6 | {"enable_auto_blockify": None},
    unknown=_REMOVED_IN_3_6 | {"maxnreg": None},
    for_950={"force_simt_only": False},
)

OPTION_NAMES = {"3.2": _SERIES_3_2, "3.6": _SERIES_3_6}
