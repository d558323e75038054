"""These tests check what each op computes, against PyTorch, NumPy and worked examples."""
