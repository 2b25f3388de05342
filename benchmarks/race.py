"""Race flatlite against LiteRT (XNNPACK) and, where it is installed, OpenVINO. Prints a Markdown table."""

import argparse
import importlib.util
import multiprocessing
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

import flatlite
from benchmarks import models
from benchmarks.timing import machine, take_turns

Call = Callable[[], object]


def made_up_input(detail: dict[str, Any]) -> np.ndarray:
    """Noise; wide integers are probably indices or masks, so they are ones."""
    dtype, noise = np.dtype(detail["dtype"]), np.random.default_rng(0).random(detail["shape"])
    if dtype.kind in "iu":
        noise = np.iinfo(dtype).min + noise * 256**dtype.itemsize if dtype.itemsize <= 2 else np.ones_like(noise)
    return np.asarray(noise > 0.8 if dtype.kind == "b" else noise).astype(dtype)


def interpreter_call(interpreter: Any, inputs: list[np.ndarray]) -> Call:
    interpreter.allocate_tensors()
    feed = [(detail["index"], x) for detail, x in zip(interpreter.get_input_details(), inputs, strict=True)]
    outputs = [detail["index"] for detail in interpreter.get_output_details()]

    def call() -> None:
        for index, value in feed:
            interpreter.set_tensor(index, value)
        interpreter.invoke()
        for index in outputs:
            interpreter.get_tensor(index)

    return call


def litert_call(path: Path, inputs: list[np.ndarray], threads: int) -> Call:
    from ai_edge_litert.interpreter import Interpreter

    return interpreter_call(Interpreter(str(path), num_threads=threads), inputs)


def openvino_call(path: Path, inputs: list[np.ndarray], threads: int) -> Call:
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({number: list(x.shape) for number, x in enumerate(inputs)})
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True)


PEERS = {"LiteRT": ("ai_edge_litert", litert_call), "OpenVINO": ("openvino", openvino_call)}


def race(path: Path, threads: int, seconds: float) -> dict[str, float]:
    ours = flatlite.Interpreter(path, num_threads=threads)
    inputs = [made_up_input(detail) for detail in ours.get_input_details()]
    calls = {"flatlite": interpreter_call(ours, inputs)}
    for name, (package, make) in PEERS.items():
        if importlib.util.find_spec(package):
            with suppress(Exception):  # a peer that cannot run the model sits out
                (call := make(path, inputs, threads))()
                calls[name] = call
    return take_turns(calls, seconds, threaded=threads > 1)


def plot(leads: dict[str, float], path: Path) -> None:
    from matplotlib.figure import Figure

    names = sorted(leads, key=leads.__getitem__)
    axes = Figure(figsize=(8, 0.25 * len(names) + 1.2), layout="constrained").subplots()
    axes.bar_label(axes.barh(names, [leads[name] for name in names], color="#3b7dd8"), fmt="%.2f×", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xlabel="The faster peer's time / flatlite's", title=machine(), ylim=(-0.7, len(names) - 0.3))
    axes.margins(x=0.1)
    axes.figure.savefig(path, dpi=80)  # type: ignore[union-attr]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help=".tflite files; without any, a few are built")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=2, help="for each model")
    parser.add_argument("--plot", type=Path, help="a picture to write")
    args = parser.parse_args()
    print(f"{machine()}, {args.threads} thread(s); microseconds for set_tensor, invoke and get_tensor\n")
    print("| Model | flatlite | LiteRT | OpenVINO | Lead |\n| --- | ---: | ---: | ---: | ---: |")
    leads = {}
    with tempfile.TemporaryDirectory() as folder:
        for path in args.models or models.write_all(Path(folder)):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:  # no threads left from the last
                times = fresh.submit(race, path, args.threads, args.seconds).result()
            if peers := [times[name] for name in PEERS if name in times]:
                leads[path.stem] = min(peers) / times["flatlite"]
            cells = [f"{times[name] * 1e6:,.1f}" if name in times else "" for name in ("flatlite", *PEERS)]
            print("|", " | ".join([path.stem, *cells, f"{leads[path.stem]:.2f}×" if peers else ""]), "|", flush=True)
    if leads:
        print(f"\nGeometric mean {statistics.geometric_mean(leads.values()):.2f}×, worst {min(leads.values()):.2f}×")
    if leads and args.plot:
        plot(leads, args.plot)


if __name__ == "__main__":
    main()
