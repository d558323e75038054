"""The kernel languages that Piton accepts: Triton, `torch.compile` and SWFT."""
