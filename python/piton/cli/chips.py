"""`piton chips`."""

from __future__ import annotations

from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from piton.api import DEFAULT_CHIP


def chips(
    name: Annotated[
        str | None, typer.Argument(help="Show each figure of this chip, with its source.")
    ] = None,
) -> None:
    """List the chips."""
    from piton import chips as chip_files

    table = Table(box=None, pad_edge=False)
    if name is not None:
        for heading in ("figure", "value", "basis", "source"):
            table.add_column(heading, overflow="fold")
        for key, figure in chip_files.load(name).figures.items():
            value = figure.value if isinstance(figure.value, str) else f"{figure.value:.12g}"
            table.add_row(key, value, figure.basis, figure.source)
    else:
        table.add_column("chip")
        for heading in (
            "Cube",
            "Vector",
            "MHz",
            "UB KiB",
            "L2 MiB",
            "HBM GiB",
            "HBM GB/s",
            "TFLOP/s",
        ):
            table.add_column(heading, justify="right")
        for chip in map(chip_files.load, chip_files.names()):
            sizes = (
                chip.number("memories.UB.bytes") / 2**10,
                chip.number("l2.bytes") / 2**20,
                chip.number("hbm.bytes") / 2**30,
            )
            figures = (
                chip.cube_cores,
                chip.vector_cores,
                chip.mhz,
                *sizes,
                chip.number("hbm.gb_per_s"),
                chip.cube_tflops,
            )
            table.add_row(
                chip.name + " *" * (chip.name == DEFAULT_CHIP),
                *(f"{figure:.0f}" for figure in figures),
            )
        table.caption = "* the default. HBM GB/s is sustained; TFLOP/s is the Cube's fp16 peak."
    Console(highlight=False, markup=False, emoji=False).print(table)
