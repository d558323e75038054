"""What each op of the language computes, against PyTorch, NumPy and worked examples."""
