"""Judges whether a config gives the original's outputs."""

from __future__ import annotations

import dataclasses

import torch

# Another block size adds in another order, and may round an intermediate tile differently. Each is
# a share of an element's size plus the tensor's typical size, by the launch's narrowest float.
TOLERANCES = {torch.bfloat16: 2e-2, torch.float16: 4e-3, torch.float32: 1e-4}
_CHUNK = 1 << 18  # elements; temporaries of this size stay in cache


@dataclasses.dataclass(frozen=True)
class Output:
    """A whole storage as the original leaves it, so a write beside a view shows too."""

    name: str
    expected: torch.Tensor

    def difference(self, actual: torch.Tensor, tolerance: float) -> str | None:
        if torch.equal(actual.view(torch.uint8), self.expected.view(torch.uint8)):
            return None
        pairs = zip(torch.split(self.expected, _CHUNK), torch.split(actual, _CHUNK), strict=True)
        if self.expected.is_floating_point():
            floor = tolerance * self._typical_size()
            wrong = [
                ~torch.isclose(got.float(), wanted.float(), tolerance, floor, equal_nan=True)
                for wanted, got in pairs
            ]
        else:
            wrong = [got != wanted for wanted, got in pairs]
        places = torch.cat(wrong)
        count = int(places.count_nonzero())
        if count == 0:
            return None
        first = int(places.view(torch.uint8).argmax())
        return (
            f"{count} of the {len(actual)} elements of {self.name} differ; "
            f"element {first} is {actual[first].item():.6g}, not {self.expected[first].item():.6g}"
        )

    def _typical_size(self) -> float:
        """A median, since a few huge values, such as a mask's, must not excuse the rest."""
        sample = self.expected[:: len(self.expected) // _CHUNK | 1].float().abs()
        sample = sample[sample.isfinite() & (sample > 0)]
        return float(sample.median()) if len(sample) else 0.0
