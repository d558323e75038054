"""This back end launches the Triton kernels on an Ascend or a GPU, and no computing PyTorch op."""

from __future__ import annotations

import contextlib
import importlib.util
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from piton.hisa import tiling
from piton.hisa.checks import FP8
from piton.hisa.request import Blocks, Keys, Request
from piton.hisa.tiling import Stage

# Unfused stages take the queries in batches, so that they store at most this many scores.
_MAX_STORED_SCORES = 2**25
# These options let the Cube run ahead of Vector through the workspace.
_ASCEND_PIPELINE = {
    "limit_auto_multi_buffer_only_for_local_buffer": False,
    "set_workspace_multibuffer": tiling.PIPELINE_DEPTH,
}


class _Device(NamedTuple):
    """The programs that run at once and the launch options, for kernels with and without a dot."""

    cube_cores: int
    vector_cores: int
    cube_options: dict[str, Any]
    vector_options: dict[str, Any]


@contextlib.contextmanager
def _launching_on(device: torch.device) -> Iterator[_Device]:
    import triton

    with getattr(torch, device.type).device(device.index):
        properties = triton.runtime.driver.active.utils.get_device_properties(device.index)
        if device.type == "npu":
            yield _Device(
                properties["num_aicore"], properties["num_vectorcore"], _ASCEND_PIPELINE, {}
            )
        else:
            programs = 2 * properties["multiprocessor_count"]
            yield _Device(programs, programs, {"num_warps": 8, "num_stages": 2}, {"num_warps": 8})


def missing() -> str | None:
    return None if importlib.util.find_spec("triton") else "Triton is not installed"


def _page_size(keys: Keys) -> int:
    return 0 if keys.page_table is None else keys.data.shape[1]


def _window(request: Request) -> int:
    return min(request.top_m * request.blocks.size, request.keys.max_length)


def refusal(keys: Keys, blocks: Blocks, request: Request | None) -> str | None:
    device = keys.data.device
    if keys.data.dtype == FP8 and (
        device.type == "npu" or torch.cuda.get_device_capability(device) < (8, 9)
    ):
        return "this device has no fp8"
    sizes = (blocks.size, _page_size(keys))
    if keys.max_length > tiling.EXACT_IN_FP32 and any(size & (size - 1) for size in sizes):
        return f"past {tiling.EXACT_IN_FP32} tokens, blocks and pages must be powers of two"
    if request and request.sorted and min(request.top_k, _window(request)) > tiling.MAX_ORDERED:
        return f"sorted=True takes a top_k of at most {tiling.MAX_ORDERED}"
    return None


def _key_arguments(keys: Keys) -> dict[str, Any]:
    is_paged = keys.page_table is not None
    return {
        "keys": keys.data,
        "scales": keys.scales,
        "table": keys.page_table,
        "starts": keys.starts,
        "pages": keys.data.shape[0] if is_paged else 0,
        "PAGE": _page_size(keys),
        "KEY_PITCH": keys.data.stride(0) if is_paged else 0,
        "SCALE_PITCH": keys.scales.stride(0) if is_paged and keys.scales is not None else 0,
    }


def pool(keys: Keys, blocks: Blocks, means: Tensor, last_tokens: int) -> None:
    from piton.hisa.kernels.pooling import pool_blocks

    with _launching_on(keys.data.device) as device:
        parts = min(-(-last_tokens // blocks.size), device.vector_cores)
        pool_blocks[(min(keys.sequences * parts, device.vector_cores),)](
            means,
            lengths=keys.lengths,
            first_rows=blocks.first_rows,
            sequences=keys.sequences,
            max_length=keys.max_length,
            last_tokens=last_tokens,
            parts=parts,
            D=keys.depth,
            BLOCK=blocks.size,
            **_key_arguments(keys),
            **tiling.pooling_tiles(blocks.size, _page_size(keys), keys.depth),
            **device.vector_options,
        )


class _Selection:
    """Launches the kernels of one request."""

    def __init__(self, request: Request, device: _Device) -> None:
        self.request = request
        self.device = device
        self.count, heads, depth = request.queries.shape
        self.shape = (heads, depth)
        keys = request.keys
        # Every kernel needs the first set of arguments. The scoring kernels also need the second.
        self.window_args = {
            "positions": request.positions,
            "owners": request.query_sequences,
            "lengths": keys.lengths,
            "per_sequence": max(self.count // keys.sequences, 1),
            "sequences": keys.sequences,
            "max_length": keys.max_length,
            "top_m": request.top_m,
            "BLOCK": request.blocks.size,
        }
        self.query_args = {
            "queries": request.queries,
            "weights": request.weights,
            "H": heads,
            "D": depth,
        }

    def _new(self, rows: int, columns: int, dtype: torch.dtype) -> Tensor:
        return torch.empty((rows, columns), dtype=dtype, device=self.request.queries.device)

    def _run(
        self,
        stage: Stage,
        kernels: tuple[Any, Any, Any],
        shared: dict[str, Any],
        scoring: dict[str, Any],
        output: dict[str, Any],
        **unfused_scoring: Any,
    ) -> None:
        """Launches the first kernel, which is fused, or else the other two."""
        select, score, top = kernels
        cubes, vectors, cube_options, vector_options = self.device
        shared = self.window_args | shared
        scoring = self.query_args | scoring | stage.scoring_tiles | cube_options
        if stage.is_fused:
            tiles = stage.fused_tiles(output.get("result_scores") is not None)
            select[(min(self.count, cubes),)](
                begin=0, end=self.count, **shared, **scoring, **output, **tiles
            )
            return
        pitch = -(-stage.window // stage.tile) * stage.tile
        batch = min(max(_MAX_STORED_SCORES // pitch, 1), self.count)
        shared |= {"scores": self._new(batch, pitch, torch.float32), "pitch": pitch}
        for begin in range(0, self.count, batch):
            count = min(batch, self.count - begin)
            shared |= {"begin": begin, "end": begin + count}
            parts = stage.scoring_parts(count, cubes)
            score[(min(count * parts, cubes),)](parts=parts, **shared, **scoring, **unfused_scoring)
            parts, tiles = stage.stored_tiles(count, vectors)
            top[(min(count * parts, vectors),)](
                parts=parts, **shared, **output, **tiles, **vector_options
            )

    def blocks(self) -> Tensor:
        from piton.hisa.kernels.blocks import score_blocks, select_blocks, top_blocks

        request, keys, blocks = self.request, self.request.keys, self.request.blocks
        means = request.means
        if means is None:
            means = self._new(blocks.rows, keys.depth, torch.float32)
            pool(keys, blocks, means, keys.max_length)
        between = -(-keys.max_length // blocks.size) - 2
        stage = Stage.plan("HISA_USE_FUSED_BLOCKS", *self.shape, between, request.top_m - 2, ())
        kept = self._new(self.count, request.top_m, torch.int32)
        scoring = {"means": means, "first_rows": blocks.first_rows}
        self._run(stage, (select_blocks, score_blocks, top_blocks), {}, scoring, {"kept": kept})
        return kept

    def tokens(self, kept: Tensor | None) -> Tensor:
        from piton.hisa.kernels.tokens import order_tokens, score_tokens, select_tokens, top_tokens

        request, top_k = self.request, self.request.top_k
        runs = (_page_size(request.keys), 0 if kept is None else request.blocks.size)
        stage = Stage.plan("HISA_USE_FUSED_TOPK", *self.shape, _window(request), top_k, runs)
        result = self._new(self.count, top_k, torch.int32)
        scores = self._new(self.count, top_k, torch.float32) if request.sorted else None
        self._run(
            stage,
            (select_tokens, score_tokens, top_tokens),
            {"kept": kept, "top_k": top_k},
            _key_arguments(request.keys) | {"IN_RUNS": stage.in_runs},
            {
                "result": result,
                "result_scores": scores,
                "shifts": request.keys.starts if request.packed_indices else None,
                "KEPT": 0 if kept is None else tiling.kept_tile(request.top_m),
            },
            ORDERED=request.sorted,
        )
        if request.sorted:
            # A sort's temporaries leave no room in UB for second buffers.
            single = {"multibuffer": False} if result.device.type == "npu" else {}
            order_tokens[(min(self.count, self.device.vector_cores),)](
                result,
                scores,
                self.count,
                top_k,
                BEST=tiling.padded(stage.k),
                **single,
                **self.device.vector_options,
            )
        return result


def select(request: Request) -> Tensor:
    with _launching_on(request.queries.device) as device:
        selection = _Selection(request, device)
        return selection.tokens(None if request.keeps_all_blocks else selection.blocks())
