"""The `piton` command."""

from piton.cli.commands import main

__all__ = ["main"]
