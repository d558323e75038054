"""A decoder layer of Llama 7B's size, timed on 2048 tokens without computing its values.

    piton profile --timing-only examples/models/llama.py

In the profile: the three matrices of the MLP take half of the time, with the Cube always busy.
"""

import dataclasses

import torch
import torch_npu  # noqa: F401
from torch import nn
from torch.nn import functional


@dataclasses.dataclass(frozen=True)
class Config:
    width: int = 4096
    heads: int = 32
    hidden: int = 11008
    fused_attention: bool = True


def rotate(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    first, second = x.chunk(2, dim=-1)
    return x * cos + torch.cat((-second, first), dim=-1) * sin


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.q_proj, self.k_proj, self.v_proj, self.o_proj = (
            nn.Linear(config.width, config.width, bias=False) for _ in range(4)
        )

    def forward(self, x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
        shape = (*x.shape[:2], self.config.heads, -1)
        q = rotate(self.q_proj(x).view(shape).transpose(1, 2), cos, sin)
        k = rotate(self.k_proj(x).view(shape).transpose(1, 2), cos, sin)
        v = self.v_proj(x).view(shape).transpose(1, 2)
        if self.config.fused_attention:
            mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        else:
            positions = torch.arange(x.shape[1], device=x.device)
            scores = q @ k.mT * q.shape[-1] ** -0.5
            mixed = scores.masked_fill(positions > positions[:, None], -torch.inf).softmax(-1) @ v
        return self.o_proj(mixed.transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(config.width, config.hidden, bias=False)
        self.up_proj = nn.Linear(config.width, config.hidden, bias=False)
        self.down_proj = nn.Linear(config.hidden, config.width, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.down_proj(functional.silu(self.gate_proj(x)) * self.up_proj(x))


class DecoderLayer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.attention_norm = nn.RMSNorm(config.width, eps=1e-5)
        self.attention = Attention(config)
        self.mlp_norm = nn.RMSNorm(config.width, eps=1e-5)
        self.mlp = Mlp(config)

    def forward(self, x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
        x = x + self.attention(self.attention_norm(x), cos, sin)
        return x + self.mlp(self.mlp_norm(x))


def without_values(config: Config, tokens: int) -> tuple[nn.Module, list[torch.Tensor]]:
    """Returns a bf16 layer and its inputs, uninitialised: the times do not depend on values."""
    with torch.device("meta"):
        layer = DecoderLayer(config).to(torch.bfloat16)
    shapes = [(1, tokens, config.width), *[(tokens, config.width // config.heads)] * 2]
    inputs = [torch.empty(shape, dtype=torch.bfloat16, device="npu") for shape in shapes]
    return layer.to_empty(device="npu").requires_grad_(False), inputs


def main() -> None:
    layer, inputs = without_values(Config(), tokens=2048)
    torch.compile(layer)(*inputs)


if __name__ == "__main__":
    main()
