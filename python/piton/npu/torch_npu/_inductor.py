"""Scripts import this to enable torch.compile on the NPU, which Piton sets up by itself."""
