"""The scripts that `piton demo` runs. Each is an ordinary Triton-Ascend script."""
