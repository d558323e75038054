"""This package holds opt-in extras. Importing its `transfer_to_npu` redirects CUDA to the NPU."""
