"""Collects the figures that a benchmark contributes to docs/results.md.

Nothing is written unless the benchmark was started by `renew_results.py`. The figures are kept as
text, rounded as the page shows them. Their headings are in `results/page.jinja`.
"""

values: dict[str, str] = {}
tables: dict[str, list[list[str]]] = {}


def add_row(table: str, *cells: object) -> None:
    tables.setdefault(table, []).append([str(cell) for cell in cells])


def add_values(**named: object) -> None:
    values.update({name: str(value) for name, value in named.items()})
