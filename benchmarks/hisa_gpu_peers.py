"""Wraps the peers that hisa_gpu.py compares with. Each peer is used if it can be imported.

Work that a server does once for all layers (schedules, plans, block counts) is not timed. Nor is
the authors' pooling.
"""

import importlib
from collections.abc import Callable

import torch

FP8 = torch.float8_e4m3fn
BLOCK, TOP_M, TOP_K, PAGE = 128, 64, 2048, 64
Select = Callable[[], torch.Tensor]


def _optional(name: str):
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


deep_gemm = _optional("deep_gemm")
flashinfer = _optional("flashinfer")
sglang_top_k = _optional("sglang.kernels.ops.attention.dsv4.topk")
authors = _optional("sglang.srt.layers.attention.nsa.hisa.triton_kernels")
if deep_gemm:
    deep_gemm.set_pdl(True)


def _sglang(lengths, count):
    plan = sglang_top_k.plan_topk_v2(lengths)

    def top_k(scores, blocks=None):
        out = lengths.new_empty(len(lengths), count)
        sglang_top_k.topk_transform_paged_v2(scores, lengths, blocks, out, BLOCK, plan)
        return out

    return top_k


def _top_ks(lengths) -> dict[str, Callable]:
    """Returns each available top-k function, for rows that have `lengths` valid scores."""
    found = {}
    if sglang_top_k:
        found["SGLang"] = _sglang(lengths, TOP_K)
    if flashinfer:
        zeros = torch.zeros_like(lengths)
        found["FlashInfer"] = lambda scores: flashinfer.top_k_ragged_transform(
            scores, zeros, lengths, TOP_K
        )
    return found


def to_fp8(values):
    """Returns the rows in fp8, and their scales."""
    scales = values.abs().amax(-1).clamp(min=1e-10) / 448
    return (values / scales[..., None]).to(FP8), scales


def to_pages(keys, scales):
    """Lays out tokens [..., D] as the pages of vLLM's and SGLang's cache."""
    parts = (keys.reshape(-1, PAGE * keys.shape[-1]), scales.reshape(-1, PAGE))
    return torch.cat([part.view(torch.uint8) for part in parts], 1)


def _fp8_means(keys, scales):
    return to_fp8((keys.float() * scales[:, None]).view(-1, BLOCK, keys.shape[-1]).mean(1))


def _has_authors(lengths) -> bool:
    # The authors' kernels would need another pass for queries that have fewer blocks than top-m.
    return bool(authors and sglang_top_k and lengths.min() > TOP_M * BLOCK)


def prefill(queries, keys, scales, weights, positions) -> dict[str, Select]:
    if not deep_gemm:
        return {}
    starts, ends = torch.zeros_like(positions), positions + 1

    def logits(rows, its_ends):
        return deep_gemm.fp8_mqa_logits(queries, rows, weights, starts, its_ends, False)

    peers = {
        f"dense, {name}": lambda top_k=top_k: top_k(logits((keys, scales), ends))
        for name, top_k in _top_ks(ends).items()
    }
    if _has_authors(ends):
        means, block_ends = _fp8_means(keys, scales), (ends + BLOCK - 1) // BLOCK
        top_blocks = _sglang(block_ends, TOP_M)
        top_tokens = _sglang(torch.full_like(ends, TOP_M * BLOCK), TOP_K)

        def hisa():
            scores = logits(means, block_ends)
            blocks = top_blocks(authors.force_maintain_logits_triton(scores, starts, block_ends))
            arguments = (queries, keys, scales, blocks, BLOCK, weights, starts, ends)
            return top_tokens(authors.block_sparse_mqa_triton(*arguments), blocks)

        peers["authors"] = hisa
    return peers


def decode(queries, keys, scales, weights, pages, table, lengths) -> dict[str, Select]:
    """Returns the decoding peers. `keys` and `scales` are packed, and `pages` holds the same."""
    if not deep_gemm:
        return {}
    queries = queries[:, None]

    def as_cache(its_pages):
        return its_pages.view(len(its_pages), PAGE, 1, -1)

    def logits_of(its_pages, its_table, its_lengths):
        column = its_lengths[:, None]
        schedule = deep_gemm.get_paged_mqa_logits_metadata(column, PAGE, deep_gemm.get_num_sms())
        arguments = (as_cache(its_pages), weights, column, its_table, schedule)
        longest = its_table.shape[1] * PAGE
        return lambda: deep_gemm.fp8_paged_mqa_logits(queries, *arguments, longest, False)

    logits = logits_of(pages, table, lengths)
    peers = {
        f"dense, {name}": lambda top_k=top_k: top_k(logits())
        for name, top_k in _top_ks(lengths).items()
    }
    if _has_authors(lengths):
        means, blocks_each = to_pages(*_fp8_means(keys, scales)), (lengths + BLOCK - 1) // BLOCK
        means_table = torch.arange(len(means)).to(table).view(len(table), -1)
        block_logits = logits_of(means, means_table, blocks_each)
        top_blocks = _sglang(blocks_each, TOP_M)
        top_tokens = _sglang(torch.full_like(lengths, TOP_M * BLOCK), TOP_K)

        def hisa():
            force = authors.clean_and_force_maintain_logits_decode_triton
            blocks = top_blocks(force(block_logits(), blocks_each))
            scores = authors.sparse_paged_mqa_triton(
                queries, as_cache(pages), blocks[:, None], BLOCK, weights, lengths, table
            )
            return top_tokens(scores[:, 0], blocks)

        peers["authors"] = hisa
    return peers
