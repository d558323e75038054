"""General utilities that know nothing of kernels: files, locks, stored formats, progress."""
