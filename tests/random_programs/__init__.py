"""Random PyTorch programs, compiled for the npu and compared with eager mode on the CPU."""
