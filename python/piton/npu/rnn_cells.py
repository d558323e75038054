"""Implements the fused LSTM and GRU cells, which torch calls on any device but the CPU."""

from __future__ import annotations

import torch

from piton.compat.torch import dispatcher
from piton.npu.rounding_once import RoundingOnce


def _biased(gates: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    return gates if bias is None else gates + bias


def _lstm_cell(
    from_input: torch.Tensor,
    from_hidden: torch.Tensor,
    cell: torch.Tensor,
    input_bias: torch.Tensor | None = None,
    hidden_bias: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    gates = _biased(from_input, input_bias) + _biased(from_hidden, hidden_bias)
    input_gate, forget_gate, candidate, output_gate = gates.chunk(4, 1)
    cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
    return output_gate.sigmoid() * cell.tanh(), cell, cell.new_empty(0)


def _gru_cell(
    from_input: torch.Tensor,
    from_hidden: torch.Tensor,
    hidden: torch.Tensor,
    input_bias: torch.Tensor | None = None,
    hidden_bias: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    input_reset, input_update, input_new = _biased(from_input, input_bias).chunk(3, 1)
    hidden_reset, hidden_update, hidden_new = _biased(from_hidden, hidden_bias).chunk(3, 1)
    candidate = (input_new + (input_reset + hidden_reset).sigmoid() * hidden_new).tanh()
    update = (input_update + hidden_update).sigmoid()
    return candidate + update * (hidden - candidate), hidden.new_empty(0)


def register() -> None:
    # Autograd records the individual ops, so the workspace for a fused backward pass stays empty.
    dispatcher.register_above_autograd("_thnn_fused_lstm_cell", RoundingOnce(_lstm_cell).call)
    dispatcher.register_above_autograd("_thnn_fused_gru_cell", RoundingOnce(_gru_cell).call)
