"""`piton chips` lists the built-in chips, or shows the parameters of one chip."""

from __future__ import annotations

from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from piton.api import DEFAULT_CHIP


def chips(
    name: Annotated[
        str | None, typer.Argument(help="Show each parameter of this chip, with its source.")
    ] = None,
) -> None:
    """List the chips."""
    from piton.target import chip_files, load_target

    table = Table(box=None, pad_edge=False)
    if name is not None:
        for heading in ("parameter", "value", "basis", "source"):
            table.add_column(heading, overflow="fold")
        for key, parameter in load_target(name).chip.parameters.items():
            value = (
                parameter.value if isinstance(parameter.value, str) else f"{parameter.value:.12g}"
            )
            table.add_row(key, value, parameter.basis, parameter.source)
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
        for built_in in chip_files.built_in_names():
            chip = load_target(built_in).chip
            sizes = (
                chip.number("memories.UB.bytes") / 2**10,
                chip.number("l2.bytes") / 2**20,
                chip.number("hbm.bytes") / 2**30,
            )
            numbers = (
                chip.cube_cores,
                chip.vector_cores,
                chip.mhz,
                *sizes,
                chip.number("hbm.gb_per_s"),
                chip.cube_tflops,
            )
            table.add_row(
                f"{chip.name} *" if chip.name == DEFAULT_CHIP else chip.name,
                *(f"{number:.0f}" for number in numbers),
            )
        table.caption = "* the default. HBM GB/s is sustained; TFLOP/s is the Cube's fp16 peak."
    Console(highlight=False, markup=False, emoji=False).print(table)
