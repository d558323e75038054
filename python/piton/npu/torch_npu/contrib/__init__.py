"""Opt-in extras. Importing `transfer_to_npu` from here redirects CUDA calls to the NPU."""
