"""These packages implement the kernel languages: Triton, `torch.compile` and SWFT."""
