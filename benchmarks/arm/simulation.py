"""Estimating a trace's cycles with llvm-mca's model of a core's pipeline.

A whole trace is too long to simulate. So evenly spaced windows of it are, and their mean cycles for each instruction
are multiplied by the trace's exact count of instructions.

In llvm-mca every load hits the L1 cache, no load waits for a store, and every branch is foreseen. Prefetches, packing
and tiling therefore only ever cost, and a model that waits for memory looks too quick. Each window starts with an
empty pipeline, which adds a little to every runtime.
"""

import re
import statistics
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.arm.tracing import Trace, output_of

WINDOW = 3000  # instructions
LOOP_ITERATIONS = 30  # for which a hot block is simulated


class Core(NamedTuple):
    """An Arm core, as QEMU and llvm-mca know it."""

    qemu_name: str
    llvm_name: str
    instructions: int  # the most that it decodes in a cycle, which llvm-mca does not know
    micro_ops: int  # the most that it dispatches in a cycle


# LLVM has no model of the Cortex-A72 or A76, so near relatives stand in. Its Cortex-A53 is too rough to use.
CORES = {
    "cortex-a72": Core("cortex-a72", "cortex-a57", 3, 5),  # Raspberry Pi 4
    "cortex-a76": Core("cortex-a76", "neoverse-n1", 4, 8),  # Raspberry Pi 5, with a dot product
    "neoverse-v1": Core("neoverse-v1,sve=off", "neoverse-v1", 8, 15),  # Graviton 3, with i8mm too
}


class Estimate(NamedTuple):
    """The cost of one invoke."""

    instructions: int
    cycles: float


def estimate(work: Path, core: Core, trace: Trace, window_count: int) -> Estimate:
    """Count a trace's instructions, and estimate its cycles from at most so many windows."""
    instructions = int(trace.block_sizes()[trace.order].sum())
    samples = windows_of(trace, window_count)
    cycles = _simulate(work, core, samples, iterations=1)
    rates = [taken / len(sample) for taken, sample in zip(cycles, samples, strict=True)]
    return Estimate(instructions, instructions * statistics.mean(rates))


def windows_of(trace: Trace, count: int) -> list[list[str]]:
    """The assembly of a window from each equal part of a trace, placed at random so that no loop keeps step."""
    block_ends = np.cumsum(trace.block_sizes()[trace.order])
    length = int(block_ends[-1])
    count = max(min(count, length // WINDOW), 1)
    part = length / count
    starts = np.arange(count) * part + np.random.default_rng(0).uniform(0, max(part - WINDOW, 0), count)
    windows = []
    for start in starts:
        first, last = np.searchsorted(block_ends, [start, start + WINDOW])
        windows.append([line for block in trace.order[first:last] for line in trace.blocks[block]])
    return windows


def hottest_blocks(work: Path, core: Core, trace: Trace, count: int) -> str:
    """A listing of the blocks that hold the most of the executed instructions, with each one's cycles as a loop."""
    runs = np.bincount(trace.order, minlength=len(trace.blocks))
    executed = runs * trace.block_sizes()
    hottest = np.argsort(-executed)[:count]
    cycles = _simulate(work, core, [trace.blocks[block] for block in hottest], LOOP_ITERATIONS)
    lines = []
    for block, taken in zip(hottest, cycles, strict=True):
        share = executed[block] / executed.sum()
        assembly = trace.blocks[block]
        lines.append(f"{share:.1%} of instructions: {runs[block]:,} runs of {len(assembly)}, in {taken:.1f} cycles")
        lines += [f"    {line}" for line in assembly]
    return "\n".join(lines)


def _simulate(work: Path, core: Core, regions: list[list[str]], iterations: int) -> list[float]:
    """The cycles of one iteration of each region of assembly."""
    text = "".join("\n".join(["# LLVM-MCA-BEGIN", *region, "# LLVM-MCA-END\n"]) for region in regions)
    report = output_of(
        work / "tools/bin/llvm-mca",
        "-mtriple=aarch64",
        f"-mcpu={core.llvm_name}",
        f"-dispatch={core.micro_ops}",
        f"-iterations={iterations}",
        "-all-views=0",
        "-summary-view",
        "-call-latency=1",
        "-skip-unsupported-instructions=lack-sched",
        input=with_lane_loads_split(text),
    )
    totals = map(int, re.findall(r"Total Cycles: +(\d+)", report))
    decoding_cycles = [len(region) / core.instructions for region in regions]
    return [max(total / iterations, least) for total, least in zip(totals, decoding_cycles, strict=True)]


def with_lane_loads_split(assembly: str) -> str:
    """Write each load of one lane as the load and the insert that a core makes of it.

    llvm-mca would have the whole of each such load wait for the one before it, which wrote the same register.
    """

    def split(load: re.Match[str]) -> str:
        base = load["base"]
        lines = []
        for register in re.findall(r"\d+", load["registers"]):
            lines += [f"ldr d{register}, [{base}]", f"mov v{register}.d[1], v{register}.d[0]"]
        if load["increment"]:
            lines.append(f"add {base}, {base}{load['increment']}")
        return "\n".join(lines)

    return re.sub(r"ld\d \{(?P<registers>.*)\}\[\d+\], \[(?P<base>\w+)\](?P<increment>.*)", split, assembly)
