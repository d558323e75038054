"""Times HISA on an H100 beside its peers.

python benchmarks/hisa_gpu.py [--only prefill|decode] [--lengths 8 64 ...] [--apart]
"""

import argparse
import dataclasses
import statistics
from collections.abc import Callable

import torch

import hisa_gpu_peers as peers
import record
from hisa_gpu_peers import BLOCK, FP8, PAGE, TOP_K, TOP_M, Select
from piton import hisa

HEADS, DEPTH, PREFILL_QUERIES = 64, 128, 8192
FLOP_PER_SCORE = 2 * HEADS * DEPTH
ROUNDS, WINDOW_US = 3, 60_000
CHECKED_ROWS = 6
MANY_LAYERS = 96
# Hopper sums fp8 products with about 13 bits. The authors also round the block means to fp8.
ROUNDING = {"Piton": 2**-13, "dense": 2**-13, "authors": 2**-10}


@dataclasses.dataclass
class Layer:
    """One call's inputs, as each contender takes them, and a check of a result."""

    contenders: dict[str, Select]
    check: Callable[[str, torch.Tensor], None]


def _runs(count: int, run: int, *shape: int) -> torch.Tensor:
    """Returns random rows, each repeated `run` times."""
    return torch.randn(-(-count // run), *shape, device="cuda").repeat_interleave(run, 0)[:count]


def make_keys(count: int, kind: str):
    """Returns fp8 keys. If `kind` is "local", each 320 share a topic as strong as their noise."""
    keys = _runs(count, 1, DEPTH)
    return peers.to_fp8(keys + _runs(count, 320, DEPTH) if kind == "local" else keys)


def make_queries(count: int, kind: str):
    """Returns queries and weights. If `kind` is "local", each 48 differ only by a little noise."""

    def rows(*shape: int) -> torch.Tensor:
        noise = _runs(count, 1, *shape)
        return _runs(count, 48, *shape) + noise / 3 if kind == "local" else noise

    return rows(HEADS, DEPTH).to(FP8), rows(HEADS)


def _check_form(result, seen) -> None:
    """Checks that every row holds the right number of distinct visible tokens."""
    rows = result.sort().values
    taken = rows >= 0
    assert (taken.sum(1) == seen.clamp(max=TOP_K)).all() and (rows < seen[:, None]).all()
    assert not (taken[:, 1:] & (rows.diff() == 0)).any()


def _check_rows(name, result, queries, keys, scales, weights, positions) -> None:
    kind = name.split(",")[0]
    top_m = len(keys) // BLOCK if kind == "dense" else TOP_M
    hisa.check_selection(
        result.sort(descending=True).values,
        *(queries, keys, weights, positions),
        block_size=BLOCK,
        top_m=top_m,
        top_k=TOP_K,
        key_scales=scales,
        rounding=ROUNDING[kind],
    )


def prefill_layer(length: int, kind: str) -> Layer:
    (keys, scales), (queries, weights) = (
        make_keys(length, kind),
        make_queries(PREFILL_QUERIES, kind),
    )
    positions = torch.arange(length - PREFILL_QUERIES, length, dtype=torch.int32, device="cuda")

    def piton() -> torch.Tensor:
        return hisa.hisa_select(
            *(queries, keys, weights, positions),
            block_size=BLOCK,
            top_m=TOP_M,
            top_k=TOP_K,
            key_scales=scales,
            backend="cuda",
        )

    def check(name: str, result: torch.Tensor) -> None:
        _check_form(result, positions + 1)
        some = slice(17, None, PREFILL_QUERIES // CHECKED_ROWS + 1)
        _check_rows(name, result[some], queries[some], keys, scales, weights[some], positions[some])

    return Layer({"Piton": piton} | peers.prefill(queries, keys, scales, weights, positions), check)


def decode_layer(length: int, kind: str, batch: int) -> Layer:
    (keys, scales), (queries, weights) = make_keys(batch * length, kind), make_queries(batch, kind)
    order = torch.randperm(batch * length // PAGE, device="cuda")
    pages = peers.to_pages(keys, scales)[order]
    table = order.argsort().int().view(batch, -1)
    # One step in 128 fills a block and pools it. This is one of the others.
    lengths = torch.full((batch,), length - 1, dtype=torch.int32, device="cuda")
    cache = hisa.PagedKeyCache.from_bytes(pages)
    state = hisa.DecodeState(cache, table, lengths, block_size=BLOCK, backend="cuda")

    def select() -> torch.Tensor:
        return state.select(queries, weights, top_m=TOP_M, top_k=TOP_K)

    def step() -> torch.Tensor:
        state.update(1)
        return select()

    def check(name: str, result: torch.Tensor) -> None:
        _check_form(result, lengths)
        last = (result, queries, keys, scales, weights, lengths - 1)
        rows = (1, 1, length, length, 1, 1)
        _check_rows(name, *(each[-count:] for each, count in zip(last, rows, strict=True)))

    others = peers.decode(queries, keys, scales, weights, pages, table, lengths)
    return Layer({"Piton": step, "Piton, select alone": select} | others, check)


def capture(calls: list[Callable]):
    calls[0]()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = [call() for call in calls]
    graph.replay()
    return graph, results


def replay_us(graph: torch.cuda.CUDAGraph, times: int) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(times):
        graph.replay()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) * 1000 / times


def steady_us(graph: torch.cuda.CUDAGraph) -> float:
    """Times a graph after an equally long warm-up, since the card's clock follows its
    power draw.
    """
    times = max(round(WINDOW_US / replay_us(graph, 1)), 2)
    replay_us(graph, times)
    return replay_us(graph, times)


def measure(layers: list[Layer], apart: bool = False) -> dict[str, float]:
    """Returns each contender's median µs for one layer, from interleaved CUDA graph replays.

    With `apart`, a tiny PyTorch kernel keeps the launches of one layer from overlapping those of
    the previous one. Its own time is subtracted.
    """
    counter = torch.zeros(1, device="cuda")
    before = [lambda: counter.add_(1)] if apart else []
    graphs = {}
    for name in layers[0].contenders:
        calls = [call for layer in layers for call in (*before, layer.contenders[name])]
        graphs[name], results = capture(calls)
        layers[-1].check(name, results[-1])
    overhead = steady_us(capture(before * MANY_LAYERS)[0]) / MANY_LAYERS if apart else 0
    rounds = [{name: steady_us(graph) for name, graph in graphs.items()} for _ in range(ROUNDS)]
    return {
        name: statistics.median(each[name] for each in rounds) / len(layers) - overhead
        for name in graphs
    }


def ceilings() -> tuple[float, float]:
    """Returns this card's FLOP/µs in cuBLAS's fp8 matmul, and its bytes/µs in a copy."""
    size = 8192
    a, b = (torch.randn(size, size, device="cuda").to(FP8) for _ in range(2))
    one = torch.ones((), device="cuda")
    source = torch.randn(2**28, device="cuda")
    calls = (
        lambda: torch._scaled_mm(a, b.T, one, one, out_dtype=torch.bfloat16, use_fast_accum=True),
        lambda: source + 1,
    )
    graphs = [capture([call])[0] for call in calls]
    matmul, copy = (statistics.median(steady_us(each) for _ in range(ROUNDS)) for each in graphs)
    return 2 * size**3 / matmul, 2 * source.nbytes / copy


def prefill_flop(length: int) -> int:
    """Returns the useful FLOPs: each candidate and block that must be scored counts once."""
    seen = torch.arange(length - PREFILL_QUERIES, length) + 1
    blocks = -(-seen // BLOCK)
    dropped = (blocks - TOP_M).clamp(min=0)
    token_scores = torch.where(seen > TOP_K, seen - dropped * BLOCK, 0)
    block_scores = torch.where(dropped > 0, blocks - 2, 0)
    scores = token_scores + block_scores
    return int(scores.sum()) * FLOP_PER_SCORE


def decode_bytes(length: int) -> int:
    """Returns the bytes of one query, its candidates, the block means and the result."""
    means = length // BLOCK * DEPTH * 4 if length > TOP_M * BLOCK else 0
    return HEADS * (DEPTH + 4) + min(length, TOP_M * BLOCK) * (DEPTH + 4) + means + TOP_K * 4


def _print_row(*cells) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def _print_head(*names: str) -> None:
    print()
    _print_row(*names)
    print("|---" * len(names) + "|")


def _against(times: dict[str, float], kind: str) -> list[str]:
    """Returns the best time among that kind of peer, and its ratio to Piton's."""
    found = sorted((time, name) for name, time in times.items() if name.startswith(kind))
    if not found:
        return ["", ""]
    time, name = found[0]
    return [f"{time:.1f}{name.removeprefix(kind)}", f"{time / times['Piton']:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=["prefill", "decode"])
    parser.add_argument("--lengths", type=int, nargs="+", default=[8, 16, 32, 64, 128], help="in K")
    parser.add_argument("--apart", action="store_true", help="decode layers cannot overlap")
    options = parser.parse_args()
    torch.manual_seed(0)
    flop_rate, byte_rate = ceilings()
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}: "
        f"fp8 matmul {flop_rate / 1e6:.0f} TFLOP/s, copy {byte_rate / 1e6:.2f} TB/s"
    )
    record.add_values(
        machine=f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}",
        matmul_tflops=f"{flop_rate / 1e6:.0f}",
        copy_tb_per_s=f"{byte_rate / 1e6:.2f}",
    )
    cases = [(size * 1024, kind) for size in options.lengths for kind in ("random", "local")]
    columns = ("dense µs", "ratio", "authors µs", "ratio")

    if options.only != "decode":
        _print_head("prefill", "keys", "Piton µs", *columns, "of matmul rate")
        for length, kind in cases:
            times = measure([prefill_layer(length, kind)])
            share = prefill_flop(length) / times["Piton"] / flop_rate
            others = _against(times, "dense") + _against(times, "authors")
            row = [f"{length // 1024}K", kind, f"{times['Piton']:.0f}", *others, f"{share:.0%}"]
            _print_row(*row)
            record.add_row("prefill", *row)

    if options.only != "prefill":
        _print_head("decode", "batch", "keys", "Piton µs", "select alone", *columns, "of copy rate")
        # As in a model, a layer's keys have left L2 by the time that it runs again.
        for batch, layers in ((1, MANY_LAYERS), (64, 4)):
            for length, kind in cases:
                inputs = [decode_layer(length, kind, batch) for _ in range(layers)]
                times = measure(inputs, options.apart)
                del inputs
                share = batch * decode_bytes(length) / times["Piton"] / byte_rate
                ours = [f"{times[name]:.1f}" for name in ("Piton", "Piton, select alone")]
                others = _against(times, "dense") + _against(times, "authors")
                row = [f"{length // 1024}K", batch, kind, *ours, *others, f"{share:.0%}"]
                _print_row(*row)
                record.add_row("decode", *row)


if __name__ == "__main__":
    main()
