"""General utilities that know nothing of kernels: files, locks and stored formats."""
