"""These are HISA's Triton kernels, for Ascend A2 and A3. They run unchanged on a GPU.

They keep to the language of Triton-Ascend 3.2, which has no tuple arguments. A pointer that is None
turns its feature off when the kernel is compiled.
"""
