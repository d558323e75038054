"""One training step of a small transformer, checked against PyTorch on the CPU.

    piton profile examples/models/training.py

In the profile: each module's time is shown with the share of its backward pass, and the
optimizer's kernels are attributed to the top level.
"""

import copy

import torch
import torch_npu  # noqa: F401
from torch import nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1))
        mixed = functional.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4), is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.mlp_norm(x))))


class Transformer(nn.Module):
    def __init__(self, vocabulary: int, length: int, width: int, layers: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.positions = nn.Parameter(torch.randn(length, width))
        self.blocks = nn.Sequential(*(Block(width, heads=4) for _ in range(layers)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, vocabulary)

    def forward(self, tokens: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        logits = self.head(self.norm(self.blocks(self.embedding(tokens) + self.positions)))
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def main(vocabulary: int = 1000, length: int = 128, width: int = 256, layers: int = 2) -> None:
    torch.manual_seed(0)
    reference = Transformer(vocabulary, length, width, layers)
    model = copy.deepcopy(reference).npu()
    tokens, targets = torch.randint(vocabulary, (2, 4, length))

    expected = reference(tokens, targets)
    expected.backward()
    torch.optim.SGD(reference.parameters(), lr=0.1, weight_decay=0.01).step()

    loss = torch.compile(model)(tokens.npu(), targets.npu())
    # With no argument, `backward` fills a tensor with 1 outside any graph: that is not modelled.
    loss.backward(torch.tensor(1.0).npu())
    torch.compile(torch.optim.SGD(model.parameters(), lr=0.1, weight_decay=0.01).step)()

    torch.testing.assert_close(loss.cpu(), expected)
    for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
        torch.testing.assert_close(ours.grad.cpu(), theirs.grad, atol=1e-6, rtol=1e-4)
        torch.testing.assert_close(ours.cpu(), theirs)
    print(f"the loss ({loss.item():.4f}), the gradients and the new weights match PyTorch")


if __name__ == "__main__":
    main()
