"""Holds the signatures of the ops, as `torch_npu` 2.10 declares them to PyTorch's dispatcher."""

# These are the parameters of inference attention, which its overloads share.
_INFER = """
    Tensor query, Tensor key, Tensor value, *, Tensor? pse_shift=None, Tensor? atten_mask=None,
    SymInt[]? actual_seq_lengths=None, SymInt[]? actual_seq_lengths_kv=None,
    Tensor? dequant_scale1=None, Tensor? quant_scale1=None, Tensor? dequant_scale2=None,
    Tensor? quant_scale2=None, Tensor? quant_offset2=None, Tensor? antiquant_scale=None,
    Tensor? antiquant_offset=None, Tensor? key_antiquant_scale=None,
    Tensor? key_antiquant_offset=None, Tensor? value_antiquant_scale=None,
    Tensor? value_antiquant_offset=None, Tensor? block_table=None, Tensor? query_padding_size=None,
    Tensor? kv_padding_size=None, Tensor? key_shared_prefix=None, Tensor? value_shared_prefix=None,
    SymInt[]? actual_shared_prefix_len=None, Tensor? query_rope=None, Tensor? key_rope=None,
    Tensor? key_rope_antiquant_scale=None, int num_heads=1, float scale=1.0,
    int pre_tokens=2147483647, int next_tokens=2147483647, str input_layout="BSH",
    int num_key_value_heads=0, int sparse_mode=0, int inner_precise=0, int block_size=0,
    int antiquant_mode=0, int key_antiquant_mode=0, int value_antiquant_mode=0,
    bool softmax_lse_flag=False"""
_INFER_V2 = """
    Tensor query, Tensor key, Tensor value, *, Tensor? query_rope=None, Tensor? key_rope=None,
    Tensor? pse_shift=None, Tensor? atten_mask=None, SymInt[]? actual_seq_qlen=None,
    SymInt[]? actual_seq_kvlen=None, Tensor? block_table=None, Tensor? dequant_scale_query=None,
    Tensor? dequant_scale_key=None, Tensor? dequant_offset_key=None,
    Tensor? dequant_scale_value=None, Tensor? dequant_offset_value=None,
    Tensor? dequant_scale_key_rope=None, Tensor? quant_scale_out=None,
    Tensor? quant_offset_out=None, Tensor? quant_scale_p=None, Tensor? learnable_sink=None,
    int num_query_heads=1, int num_key_value_heads=0, float softmax_scale=1.0,
    int pre_tokens=2147483647, int next_tokens=2147483647, str input_layout="BSH",
    int sparse_mode=0, int block_size=0, int query_quant_mode=0, int key_quant_mode=0,
    int value_quant_mode=0, int inner_precise=0, bool return_softmax_lse=False,
    int? query_dtype=None, int? key_dtype=None, int? value_dtype=None, int? query_rope_dtype=None,
    int? key_rope_dtype=None, int? key_shared_prefix_dtype=None,
    int? value_shared_prefix_dtype=None, int? dequant_scale_query_dtype=None,
    int? dequant_scale_key_dtype=None, int? dequant_scale_value_dtype=None,
    int? dequant_scale_key_rope_dtype=None, int? out_dtype=None"""

# Each schema starts at the left margin, with the op's namespace in `torch.ops`.
SCHEMAS = f"""
npu::get_npu_format(Tensor input) -> int
npu::npu_add_rms_norm(Tensor x1, Tensor x2, Tensor gamma, float epsilon=1e-06)
    -> (Tensor, Tensor, Tensor)
npu::npu_add_rms_norm_dynamic_quant(Tensor x1, Tensor x2, Tensor gamma, *,
    Tensor? smooth_scale1=None, Tensor? smooth_scale2=None, Tensor? beta=None, float epsilon=1e-6,
    bool[2] output_mask=[], ScalarType? y_dtype=None) -> (Tensor, Tensor, Tensor, Tensor, Tensor)
npu::npu_add_rms_norm_quant(Tensor x1, Tensor x2, Tensor gamma, Tensor scales1,
    Tensor? zero_points1, Tensor? beta=None, Tensor? scales2=None, Tensor? zero_points2=None, *,
    int axis=-1, float epsilon=1e-06, bool div_mode=True, int? dst_type=None) -> (Tensor, Tensor,
    Tensor)
npu::npu_anti_quant(Tensor x, Tensor scale, *, Tensor? offset=None, int? dst_dtype=None,
    int? src_dtype=None) -> Tensor
npu::npu_apply_rotary_pos_emb(Tensor query, Tensor key, Tensor cos, Tensor sin, str layout='BSH',
    str rotary_mode='half') -> (Tensor, Tensor)
npu::npu_attention_update(Tensor[] lse, Tensor[] local_out, int update_type) -> (Tensor, Tensor)
npu::npu_clipped_swiglu(Tensor x, *, Tensor? group_index=None, int dim=-1, float alpha=1.702,
    float limit=7.0, float bias=1.0, bool interleaved=True) -> Tensor
npu::npu_dequant_swiglu_quant(Tensor x, *, Tensor? weight_scale=None, Tensor? activation_scale=None,
    Tensor? bias=None, Tensor? quant_scale=None, Tensor? quant_offset=None,
    Tensor? group_index=None, bool activate_left=False, int quant_mode=0, int? dst_type=None,
    int? round_mode=None, int? activate_dim=None, int swiglu_mode=0, float clamp_limit=7.0,
    float glu_alpha=1.702, float glu_bias=1.0) -> (Tensor, Tensor)
npu::npu_dtype_cast(Tensor input, int dtype, int? input_dtype=None) -> Tensor
npu::npu_dynamic_quant(Tensor input, *, Tensor? smooth_scales=None, Tensor? group_index=None,
    int? dst_type=None, str quant_mode="pertoken", float dst_type_max=0.0) -> (Tensor, Tensor)
npu::npu_fast_gelu(Tensor input) -> Tensor
npu::npu_format_cast(Tensor input, int acl_format, *, int? customize_dtype=None,
    int? input_dtype=None) -> Tensor
npu::npu_format_cast.Tensor(Tensor input, Tensor dst, *, int? customize_dtype=None,
    int? input_dtype=None) -> Tensor
npu::npu_format_cast_(Tensor(a!) input, Tensor src, *, int? customize_dtype=None,
    int? input_dtype=None) -> Tensor(a!)
npu::npu_format_cast_.acl_format(Tensor(a!) input, int acl_format, *, int? customize_dtype=None,
    int? input_dtype=None) -> Tensor(a!)
npu::npu_fused_infer_attention_score({_INFER}) -> (Tensor, Tensor)
npu::npu_fused_infer_attention_score.out({_INFER}, Tensor? workspace=None, Tensor[] out) -> (Tensor,
    Tensor)
npu::_npu_fused_infer_attention_score_get_max_workspace({_INFER}) -> Tensor
npu::npu_fused_infer_attention_score_v2({_INFER_V2}) -> (Tensor, Tensor)
npu::npu_fused_infer_attention_score_v2.out({_INFER_V2}, Tensor? workspace=None, Tensor[] out)
    -> (Tensor, Tensor)
npu::_npu_fused_infer_attention_score_v2_get_max_workspace({_INFER_V2}) -> Tensor
npu::npu_fusion_attention(Tensor query, Tensor key, Tensor value, int head_num, str input_layout,
    Tensor? pse=None, Tensor? padding_mask=None, Tensor? atten_mask=None, float scale=1.,
    float keep_prob=1., int pre_tockens=2147483647, int next_tockens=2147483647,
    int inner_precise=0, int[]? prefix=None, int[]? actual_seq_qlen=None,
    int[]? actual_seq_kvlen=None, int sparse_mode=0, bool gen_mask_parallel=True, bool sync=False,
    str softmax_layout="", Tensor? sink=None, Tensor? dropout_mask=None, int seed=0, int offset=0)
    -> (Tensor, Tensor, Tensor, Tensor, int, int, int)
npu::npu_gather_pa_kv_cache(Tensor key_cache, Tensor value_cache, Tensor block_tables,
    Tensor seq_lens, Tensor(a!) key, Tensor(b!) value, *, Tensor? seq_offset=None,
    bool is_seq_lens_cumsum=False) -> ()
npu::npu_gelu(Tensor input, *, str approximate='none') -> Tensor
npu::npu_gemma_rms_norm(Tensor input, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor)
npu::npu_grouped_matmul(Tensor[] x, Tensor[] weight, *, Tensor[]? bias=None, Tensor[]? scale=None,
    Tensor[]? offset=None, Tensor[]? antiquant_scale=None, Tensor[]? antiquant_offset=None,
    Tensor[]? per_token_scale=None, Tensor? group_list=None, Tensor[]? activation_input=None,
    Tensor[]? activation_quant_scale=None, Tensor[]? activation_quant_offset=None,
    int? split_item=0, int? group_type=None, int? group_list_type=0, int? act_type=0,
    int[]? tuning_config=None, int? output_dtype=None, int? x_dtype=None, int? weight_dtype=None,
    int? scale_dtype=None, int? per_token_scale_dtype=None) -> Tensor[]
npu::npu_grouped_matmul.List(Tensor[] x, Tensor[] weight, *, Tensor[]? bias=None,
    Tensor[]? scale=None, Tensor[]? offset=None, Tensor[]? antiquant_scale=None,
    Tensor[]? antiquant_offset=None, Tensor[]? per_token_scale=None, int[]? group_list=None,
    Tensor[]? activation_input=None, Tensor[]? activation_quant_scale=None,
    Tensor[]? activation_quant_offset=None, int? split_item=0, int? group_type=None,
    int? group_list_type=0, int? act_type=0, ScalarType? output_dtype=None) -> Tensor[]
npu::npu_interleave_rope(Tensor x, Tensor cos, Tensor sin) -> Tensor
npu::npu_kv_rmsnorm_rope_cache(Tensor kv, Tensor gamma, Tensor cos, Tensor sin, Tensor index,
    Tensor k_cache, Tensor ckv_cache, *, Tensor? k_rope_scale=None, Tensor? c_kv_scale=None,
    Tensor? k_rope_offset=None, Tensor? c_kv_offset=None, Tensor? v=None, float epsilon=1e-5,
    str cache_mode="Norm", bool is_output_kv=False) -> (Tensor, Tensor, Tensor, Tensor)
npu::npu_lightning_indexer(Tensor query, Tensor key, Tensor weights, *,
    Tensor? actual_seq_lengths_query=None, Tensor? actual_seq_lengths_key=None,
    Tensor? block_table=None, str layout_query="BSND", str layout_key="BSND", int sparse_count=2048,
    int sparse_mode=3, int pre_tokens=9223372036854775807, int next_tokens=9223372036854775807,
    bool return_value=False) -> (Tensor, Tensor)
npu::npu_moe_finalize_routing(Tensor expanded_permuted_rows, Tensor? skip1, Tensor? skip2,
    Tensor? bias, Tensor? scales, Tensor expanded_src_to_dst_row, Tensor? export_for_source_row,
    int? drop_pad_mode=0) -> Tensor
npu::npu_moe_gating_top_k(Tensor x, int k, *, Tensor? bias=None, int k_group=1, int group_count=1,
    int group_select_mode=0, int renorm=0, int norm_type=0, bool out_flag=False,
    float routed_scaling_factor=1.0, float eps=1e-20) -> (Tensor, Tensor, Tensor)
npu::npu_moe_gating_top_k_softmax(Tensor x, Tensor? finished=None, int k=1)
    -> (Tensor, Tensor, Tensor)
npu::npu_moe_init_routing_v2(Tensor x, Tensor expert_idx, *, Tensor? scale=None,
    Tensor? offset=None, int active_num=-1, int expert_capacity=-1, int expert_num=-1,
    int drop_pad_mode=0, int expert_tokens_num_type=0, bool expert_tokens_num_flag=False,
    int quant_mode=-1, int[2] active_expert_range=[], int row_idx_type=0, int? x_dtype=None)
    -> (Tensor, Tensor, Tensor, Tensor)
npu::npu_moe_token_permute(Tensor tokens, Tensor indices, int? num_out_tokens=None,
    bool padded_mode=False) -> (Tensor, Tensor)
npu::npu_moe_token_unpermute(Tensor permuted_tokens, Tensor sorted_indices, Tensor? probs=None,
    bool padded_mode=False, int[]? restore_shape=None) -> Tensor
npu::npu_quant_lightning_indexer(Tensor query, Tensor key, Tensor weights,
    Tensor query_dequant_scale, Tensor key_dequant_scale, int query_quant_mode, int key_quant_mode,
    *, Tensor? actual_seq_lengths_query=None, Tensor? actual_seq_lengths_key=None,
    Tensor? block_table=None, str layout_query="BSND", str layout_key="BSND", int sparse_count=2048,
    int sparse_mode=3, int pre_tokens=9223372036854775807, int next_tokens=9223372036854775807,
    int? query_dtype=None, int? key_dtype=None) -> Tensor
npu::npu_quant_matmul(Tensor x1, Tensor x2, Tensor scale, *, Tensor? offset=None,
    Tensor? pertoken_scale=None, Tensor? bias=None, int? output_dtype=None, int? x1_dtype=None,
    int? x2_dtype=None, int? pertoken_scale_dtype=None, int? scale_dtype=None,
    int[]? group_sizes=None, Tensor? y_scale=None) -> Tensor
npu::npu_quantize(Tensor input, Tensor scales, Tensor? zero_points, int dtype, int axis=1,
    bool div_mode=True) -> Tensor
npu::npu_rms_norm(Tensor input, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor)
npu::npu_rotary_mul(Tensor input, Tensor r1, Tensor r2, str rotary_mode='half',
    Tensor? rotate=None) -> Tensor
npu::npu_scatter_nd_update(Tensor input, Tensor indices, Tensor updates) -> Tensor
npu::npu_scatter_nd_update_(Tensor(a!) input, Tensor indices, Tensor updates) -> Tensor(a!)
npu::npu_scatter_pa_kv_cache(Tensor key, Tensor value, Tensor(a!) key_cache, Tensor(b!) value_cache,
    Tensor slot_mapping, *, Tensor? compress_lens=None, Tensor? compress_seq_offsets=None,
    Tensor? seq_lens=None, str? cache_mode='PA_NZ') -> ()
npu::npu_silu(Tensor input) -> Tensor
npu::npu_sparse_flash_attention(Tensor query, Tensor key, Tensor value, Tensor sparse_indices,
    float scale_value, *, Tensor? block_table=None, Tensor? actual_seq_lengths_query=None,
    Tensor? actual_seq_lengths_kv=None, Tensor? query_rope=None, Tensor? key_rope=None,
    int sparse_block_size=1, str layout_query="BSND", str layout_kv="BSND", int sparse_mode=3,
    int pre_tokens=9223372036854775807, int next_tokens=9223372036854775807, int attention_mode=0,
    bool return_softmax_lse=False) -> (Tensor, Tensor, Tensor)
npu::npu_swiglu(Tensor input, int dim=-1) -> Tensor
npu::npu_top_k_top_p(Tensor logits, Tensor? p=None, Tensor? k=None) -> Tensor
npu::npu_transpose_batchmatmul(Tensor input, Tensor weight, *, Tensor? bias=None,
    Tensor? scale=None, int[]? perm_x1=None, int[]? perm_x2=None, int[]? perm_y=None,
    int? batch_split_factor=1) -> Tensor
atb::_npu_paged_attention(Tensor query, Tensor key_cache, Tensor value_cache, int num_kv_heads,
    int num_heads, float scale_value, Tensor block_table, Tensor context_lens, Tensor(a!) out, *,
    Tensor? workspace=None) -> ()
atb::_npu_paged_attention_get_workspace(Tensor query, Tensor key_cache, Tensor value_cache,
    int num_kv_heads, int num_heads, float scale_value, Tensor block_table, Tensor context_lens,
    Tensor(a!) out) -> Tensor
atb::_npu_reshape_and_cache(Tensor key, Tensor value, Tensor(a!) key_cache, Tensor(b!) value_cache,
    Tensor slot_indices) -> ()
"""
