"""The terminal summary of a profile."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from piton.profiles import Launch, Profile

_MOST_GROUPS_IN_DETAIL = 5
_MOST_HOST_OPS = 8
_BAR_WIDTH = 20


@dataclasses.dataclass
class _Group:
    """Launches of one kernel with the same shapes, constants, options and grid."""

    launches: list[Launch]

    @property
    def total_us(self) -> float:
        return sum(launch.duration_us for launch in self.launches)

    @property
    def typical(self) -> Launch:
        return sorted(self.launches, key=lambda launch: launch.cycles)[len(self.launches) // 2]


def _groups(launches: list[Launch]) -> list[_Group]:
    groups: dict[str, _Group] = {}
    for launch in launches:
        tensors = [(arg["dtype"], arg["shape"]) for arg in launch.args]
        key = repr(
            (launch.kernel, launch.file, launch.grid, tensors, launch.constants, launch.options)
        )
        groups.setdefault(key, _Group([])).launches.append(launch)
    return sorted(groups.values(), key=lambda group: group.total_us, reverse=True)


def _size(nbytes: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if nbytes < 10 * 1024:
            return f"{nbytes:.0f} {unit}"
        nbytes /= 1024
    return f"{nbytes:.0f} GiB"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "es" if noun.endswith("ch") else "s")


def _overview(groups: list[_Group]) -> Table:
    table = Table(box=None, header_style="bold", pad_edge=False)
    table.add_column("#", justify="right")
    table.add_column("kernel", overflow="fold")
    table.add_column("kind")
    for heading in ("grid", "calls", "us/call", "share", "GB/s"):
        table.add_column(heading, justify="right", no_wrap=True)
    total_us = sum(group.total_us for group in groups)
    for number, group in enumerate(groups, 1):
        launch = group.typical
        moved = launch.bytes["gm_read"] + launch.bytes["gm_write"]
        table.add_row(
            str(number),
            Text(launch.kernel),
            launch.kind,
            "x".join(map(str, launch.grid)).removesuffix("x1").removesuffix("x1"),
            str(len(group.launches)),
            f"{group.total_us / len(group.launches):.2f}",
            f"{group.total_us / total_us:.0%}",
            f"{moved / launch.duration_us / 1e3:.1f}",
        )
    return table


def _pipes(launch: Launch) -> Table:
    table = Table.grid(padding=(0, 1))
    for justify in ("left", "left", "right", "left"):
        table.add_column(justify=justify, no_wrap=True)
    for pipe, use in launch.pipes.items():
        filled = round(use["busy"] * _BAR_WIDTH)
        waits = sorted(use["waits"].items(), key=lambda wait: wait[1], reverse=True)[:2]
        shown = ", ".join(f"{cause} {share:.0%}" for cause, share in waits if share >= 0.05)
        bar = Text("█" * filled, "cyan") + Text("·" * (_BAR_WIDTH - filled), "dim")
        table.add_row(pipe, bar, f"{use['busy']:.0%}", Text(shown and f"waits for {shown}", "dim"))
    return table


def _facts(launch: Launch) -> Iterator[Text]:
    tensors = [f"{arg['dtype']}{arg['shape']}" for arg in launch.args if "value" not in arg]
    if tensors:
        yield Text(", ".join(dict.fromkeys(tensors)))
    moved = f"GM {_size(launch.bytes['gm_read'])} read, {_size(launch.bytes['gm_write'])} written"
    if launch.bytes["workspace"]:
        moved += f"; workspace {_size(launch.bytes['workspace'])}"
    yield Text(f"{launch.cycles} cycles on {_count(launch.cores, 'core')}; {moved}")
    used = ", ".join(
        f"{memory} {_size(nbytes)}" for memory, nbytes in launch.memory.items() if nbytes
    )
    if launch.flops["cube"]:
        used += f"; Cube {launch.flops['cube'] / launch.duration_us / 1e6:.1f} TFLOP/s"
    if used:
        yield Text(used)
    if launch.uncalibrated:
        yield Text(f"uncalibrated: {', '.join(launch.uncalibrated)}", "dim")
    for finding in launch.findings:
        yield Text(f"{finding['id']}: {finding['message']}", "yellow")


def print_summary(profile: Profile, console: Console) -> None:
    launches = [launch for launch in profile.launches if not launch.autotune_trial]
    groups = _groups(launches)
    total_us = sum(group.total_us for group in groups)
    console.print(
        Text(
            f"\n{_count(len(launches), 'launch')}, {total_us:.2f} us simulated on a {profile.chip}",
            "bold",
        )
    )
    if groups:
        console.print(_overview(groups))
    for number, group in enumerate(groups[:_MOST_GROUPS_IN_DETAIL], 1):
        launch = group.typical
        options = {
            name: value
            for name, value in launch.options.items()
            if (name, value) != ("multibuffer", True)
        }
        settings = " ".join(
            f"{name}={value}" for name, value in (launch.constants | options).items()
        )
        console.print(Text.assemble((f"\n#{number} {launch.kernel} ", "bold"), settings))
        parts: list[Table | Text] = [_pipes(launch), *_facts(launch)]
        for part in parts:
            console.print(Padding(part, (0, 0, 0, 2), expand=False))
    console.print()
    if trials := len(profile.launches) - len(launches):
        console.print(Text(f"Left out: {_count(trials, 'autotuning trial')}."))
    if ops := profile.host_ops.most_common():
        listed = ", ".join(f"{op} x{calls}" for op, calls in ops[:_MOST_HOST_OPS])
        more = f" and {len(ops) - _MOST_HOST_OPS} more" if len(ops) > _MOST_HOST_OPS else ""
        console.print(Text(f"Not modelled, so not in the total: {listed}{more}."))
