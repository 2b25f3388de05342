"""Estimate flatlite's lead over LiteRT (XNNPACK) on Arm cores, by simulation. Prints Markdown tables.

Run benchmarks/arm/setup.sh first. The lead is LiteRT's cycles for one invoke over flatlite's, on one thread.
"""

import argparse
import hashlib
import json
import statistics
from pathlib import Path

from benchmarks.arm.simulation import CORES, Estimate, estimate, hottest_blocks
from benchmarks.arm.tracing import record
from benchmarks.processes import ROOT
from benchmarks.report import print_header, print_row

MODULES = {"flatlite": "flatlite", "LiteRT": "ai_edge_litert.interpreter"}


def measure(runtime: str, core_name: str, models: list[Path], args: argparse.Namespace) -> list[Estimate]:
    """Trace and simulate a runtime on each model, and print its hottest blocks if they are asked for."""
    core = CORES[core_name]
    traces = record(args.work, core.qemu_name, MODULES[runtime], models)
    if args.hot:
        for model, trace in zip(models, traces, strict=True):
            print(f"\n== {model.stem}, {runtime}, {core_name}\n{hottest_blocks(args.work, core, trace, args.hot)}")
    return [estimate(args.work, core, trace, args.windows) for trace in traces]


def litert_estimates(core_name: str, args: argparse.Namespace) -> list[Estimate]:
    """LiteRT's estimate for each model. Those in the file of `--reuse` are read there, and the others are added."""
    saved = json.loads(args.reuse.read_text()) if args.reuse and args.reuse.exists() else {}
    release = " ".join(folder.stem for folder in (args.work / "site").glob("ai_edge_litert-*.dist-info"))
    settings = f"{release} {CORES[core_name]} {args.windows}"
    keys = {model: f"{settings} {hashlib.sha256(model.read_bytes()).hexdigest()}" for model in args.models}

    missing = [model for model, key in keys.items() if key not in saved]
    if missing:
        for model, found in zip(missing, measure("LiteRT", core_name, missing, args), strict=True):
            saved[keys[model]] = found
        if args.reuse:
            args.reuse.write_text(json.dumps(saved, indent=2))
    return [Estimate(*saved[keys[model]]) for model in args.models]


def leads_on(core_name: str, args: argparse.Namespace) -> list[float]:
    """Print a core's table of instructions and cycles, and return the lead on each model."""
    ours = measure("flatlite", core_name, args.models, args)
    theirs = litert_estimates(core_name, args)
    columns = "Model", "flatlite's instructions", "LiteRT's", "flatlite's cycles", "LiteRT's"
    print_header("one invoke", *columns, cpu=f"Simulated {core_name}")
    for model, our, their in zip(args.models, ours, theirs, strict=True):
        counts = our.instructions, their.instructions, our.cycles, their.cycles
        print_row(model.stem, *(f"{count:,.0f}" for count in counts))
    return [their.cycles / our.cycles for our, their in zip(ours, theirs, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.arm", description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help=".tflite files")
    parser.add_argument("--cores", nargs="+", choices=CORES, default=list(CORES))
    parser.add_argument("--work", type=Path, default=ROOT / "build" / "arm-simulation", help="what setup.sh filled")
    parser.add_argument("--reuse", type=Path, metavar="FILE", help="save LiteRT's figures here, and use them again")
    parser.add_argument("--windows", type=int, default=60, help="more are slower, and more precise")
    parser.add_argument("--hot", type=int, default=0, metavar="N", help="list the N hottest blocks of each trace")
    args = parser.parse_args()
    args.work = args.work.resolve()
    if not (args.work / "ready").exists():
        parser.error(f"first run benchmarks/arm/setup.sh {args.work}")
    for model in args.models:
        if not model.is_file():
            parser.error(f"there is no file {model}")

    columns = [leads_on(core_name, args) for core_name in args.cores]
    print_header("LiteRT's cycles over flatlite's", "Model", *args.cores, cpu="Simulated Arm cores")
    for model, *leads in zip(args.models, *columns, strict=True):
        print_row(model.stem, *(f"{lead:.2f}×" for lead in leads))
    print_row("Geometric mean", *(f"{statistics.geometric_mean(leads):.2f}×" for leads in columns))


if __name__ == "__main__":
    main()
