"""Printing a benchmark's figures as a Markdown table, under the name of the CPU that they are from."""

import platform
from pathlib import Path

from flatlite.jit.host import chosen_target


def cpu_name() -> str:
    """This CPU's name, and the target that flatlite generates code for on it."""
    name = platform.processor() or platform.machine()
    info = Path("/proc/cpuinfo")
    if info.exists():
        for line in info.read_text().splitlines():
            if line.startswith("model name"):
                name = line.partition(":")[2].strip()
                break
    return f"{name}, target {chosen_target().name}"


def print_header(caption: str, *columns: str, cpu: str | None = None) -> None:
    """Start a table, for this CPU unless another is named. All columns but the first are aligned right."""
    print(f"\n{cpu or cpu_name()}; {caption}\n")
    print_row(*columns)
    print_row("---", *["---:"] * (len(columns) - 1))


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
