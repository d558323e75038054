"""Compiles models with their real weights, and checks them against PyTorch on the CPU.

    piton run examples/models/pretrained.py [distilgpt2] [bert] [resnet18] [--dtype float16]

It needs `pip install transformers timm`, and downloads the models from the Hugging Face Hub.
"""

import argparse
import copy
import time

import torch
import torch_npu  # noqa: F401

import piton

TEXT = "The compiler folds each loop into tiles, and the simulator counts their cycles. " * 16
# The largest error allowed, relative to the largest output. 16-bit errors add up over layers.
TOLERANCES = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 6e-2}


def tokens(name: str) -> dict[str, torch.Tensor]:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    return dict(tokenizer(TEXT, return_tensors="pt", truncation=True, max_length=128))


def distilgpt2() -> tuple[torch.nn.Module, dict[str, torch.Tensor]]:
    from transformers import AutoModelForCausalLM

    name = "distilbert/distilgpt2"
    return AutoModelForCausalLM.from_pretrained(name, use_cache=False), tokens(name)


def bert() -> tuple[torch.nn.Module, dict[str, torch.Tensor]]:
    from transformers import AutoModel

    name = "google-bert/bert-base-uncased"
    return AutoModel.from_pretrained(name), tokens(name)


def resnet18() -> tuple[torch.nn.Module, dict[str, torch.Tensor]]:
    import timm

    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True)
    return model, {"x": torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))}


MODELS = {"distilgpt2": distilgpt2, "bert": bert, "resnet18": resnet18}


def main_output(result: object) -> torch.Tensor:
    return result if isinstance(result, torch.Tensor) else result[0]


@torch.no_grad()
def check(name: str, dtype: str) -> piton.Profile:
    model, inputs = MODELS[name]()
    narrow = getattr(torch, dtype)
    # The reference computes in fp32, from the same rounded weights and inputs.
    model = model.eval().to(narrow)
    inputs = {key: x.to(narrow) if x.is_floating_point() else x for key, x in inputs.items()}
    widened = {key: x.float() if x.is_floating_point() else x for key, x in inputs.items()}
    expected = main_output(copy.deepcopy(model).float()(**widened))

    compiled = torch.compile(model.npu(), fullgraph=True)
    inputs = {key: x.npu() for key, x in inputs.items()}
    start = time.perf_counter()
    with piton.profile() as profile:
        result = main_output(compiled(**inputs))
    seconds = time.perf_counter() - start

    scale = expected.abs().max().item()
    error = (result.cpu().float() - expected).abs().max().item() / scale
    simulated_us = sum(launch.duration_us for launch in profile.launches)
    print(
        f"{name}, {dtype}: error {error:.1e} of the largest output; "
        f"{len(profile.launches)} launches, {simulated_us:.0f} us simulated on a {profile.chip}; "
        f"not modelled: {', '.join(profile.host_ops) or 'nothing'}; first call {seconds:.0f} s"
    )
    assert error <= TOLERANCES[dtype], f"{name} differs from PyTorch"
    assert not profile.not_modelled
    return profile


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(MODELS)}; all by default")
    parser.add_argument("--dtype", choices=TOLERANCES, default="float32")
    args = parser.parse_args()
    unknown = sorted(set(args.models) - MODELS.keys())
    if unknown:
        parser.error(f"unknown model {unknown[0]!r}")
    for name in args.models or MODELS:
        check(name, args.dtype)


if __name__ == "__main__":
    main()
