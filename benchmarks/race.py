"""Race flatlite against LiteRT (XNNPACK) and, where it is installed, OpenVINO. Prints a Markdown table."""

import argparse
import statistics
import tempfile
from contextlib import suppress
from pathlib import Path

import flatlite
from benchmarks import models
from benchmarks.processes import in_fresh_process
from benchmarks.report import cpu_name, print_header, print_row
from benchmarks.rivals import Call, Feed, made_up_feed, take_turns
from flatlite.base.arrays import PRECISIONS
from flatlite.jit.host import chosen_target
from flatlite.tools.bench.openvino_peer import OpenVino
from flatlite.tools.bench.timer import make_call


def litert_call(path: Path, feed: Feed, threads: int, precision: str) -> Call:
    """One inference by LiteRT, whose floats are float32 whatever the `precision`."""
    from ai_edge_litert.interpreter import Interpreter

    return make_call(Interpreter(str(path), num_threads=threads), None, feed)


def openvino_call(path: Path, feed: Feed, threads: int, precision: str) -> Call:
    return OpenVino(threads, precision, str(path)).make_call(list(feed.values()))


PEERS = {"LiteRT": litert_call, "OpenVINO": openvino_call}


def race(path: Path, threads: int, precision: str, seconds: float) -> dict[str, float]:
    """Each runtime's seconds for a call. A peer that is not installed, or cannot run the model, is left out."""
    ours = flatlite.Interpreter(path, num_threads=threads, precision=precision)
    feed = made_up_feed(ours)
    calls = {"flatlite": make_call(ours, None, feed)}
    for name, peer_call in PEERS.items():
        with suppress(Exception):
            call = peer_call(path, feed, threads, precision)
            call()
            calls[name] = call
    return take_turns(calls, seconds, threaded=threads > 1)


def plot(leads: dict[str, float], path: Path) -> None:
    """Draw a bar for each model's lead."""
    from matplotlib.figure import Figure

    names = sorted(leads, key=leads.__getitem__)
    figure = Figure(figsize=(8, 0.25 * len(names) + 1.2), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(names, [leads[name] for name in names], color="#3b7dd8")
    axes.bar_label(bars, fmt="%.2f×", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xlabel="The faster peer's time / flatlite's", title=cpu_name(), ylim=(-0.7, len(names) - 0.3))
    axes.margins(x=0.1)
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help=".tflite files; without any, a few are built")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--precision", choices=PRECISIONS, default="float32", help="bfloat16 frees OpenVINO too")
    parser.add_argument("--seconds", type=float, default=2, help="for each model")
    parser.add_argument("--plot", type=Path, help="a picture to write")
    args = parser.parse_args()

    runtimes = ["flatlite", *PEERS]
    in_effect = chosen_target(args.precision).precision
    print_header(f"{args.threads} thread(s), {in_effect}; microseconds for a call", "Model", *runtimes, "Lead")
    leads = {}
    with tempfile.TemporaryDirectory() as folder:
        for path in args.models or models.write_all(Path(folder)):
            # In a fresh process, no threads are left from the last model.
            times = in_fresh_process(race, path, args.threads, args.precision, args.seconds)
            cells = [f"{times[name] * 1e6:,.1f}" if name in times else "" for name in runtimes]
            peer_times = [times[name] for name in PEERS if name in times]
            lead = ""
            if peer_times:
                leads[path.stem] = min(peer_times) / times["flatlite"]
                lead = f"{leads[path.stem]:.2f}×"
            print_row(path.stem, *cells, lead)
    if not leads:
        return

    print_header("the lead over all models", "Threads", "Geometric mean", "Worst")
    print_row(args.threads, f"{statistics.geometric_mean(leads.values()):.2f}×", f"{min(leads.values()):.2f}×")
    if args.plot:
        plot(leads, args.plot)


if __name__ == "__main__":
    main()
