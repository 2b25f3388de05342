"""A language model's prefill rate, decode rate and peak memory, beside LiteRT's. Prints a Markdown table.

The runtimes take turns at a conversation, which fills half of the KV cache and then decodes. A rate is the median
over all calls. Memory is the peak of a process that has one conversation, with a warm compile cache. Needs Linux.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import transformer_models
from benchmarks.decoding import Decoder
from benchmarks.processes import MeasuredProcess, in_fresh_process
from benchmarks.report import print_header, print_row
from benchmarks.rivals import SPIN_DOWN_SECONDS
from flatlite.schema.source import ModelSource

PACKAGES = "flatlite", "ai_edge_litert"
MAX_LOGIT_ERROR = 0.2  # as a share of the largest logit; XNNPACK rounds hybrid ops in its own way


class Rates(NamedTuple):
    """Tokens a second."""

    prefill: float
    decode: float


def race(path: Path, threads: int, tokens: int, turns: int) -> list[Rates]:
    """The rates of each of `PACKAGES`, after a check that their last logits agree."""
    decoders = {package: Decoder(package, str(path), threads) for package in PACKAGES}
    requests = decoders["flatlite"].conversation(tokens)
    prefill = {package: [] for package in PACKAGES}
    decode = {package: [] for package in PACKAGES}
    logits = {}
    for _ in range(turns):
        for package, decoder in decoders.items():
            time.sleep(SPIN_DOWN_SECONDS)
            for request in requests:
                start = time.perf_counter()
                logits[package] = decoder.run(request)
                seconds = time.perf_counter() - start
                rates = decode if request.signature == "decode" else prefill
                rates[package].append(request.inputs["input_pos"].size / seconds)

    ours, theirs = (np.ravel(logits[package]) for package in PACKAGES)
    np.testing.assert_allclose(ours, theirs, atol=MAX_LOGIT_ERROR * np.abs(theirs).max(), equal_nan=False)
    return [Rates(statistics.median(prefill[package]), statistics.median(decode[package])) for package in PACKAGES]


def peak_megabytes(package: str, path: Path, threads: int, tokens: int, cache: str) -> float:
    with MeasuredProcess("-m", "benchmarks.decoding", package, path, threads, tokens, cache=cache) as process:
        process.wait_for_work()
        return process.peak_megabytes()


def cell(*figures: float) -> str:
    return ", ".join(f"{figure:,.0f}" for figure in figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help=".tflite or .litertlm files; without any, one is built")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--tokens", type=int, default=24, help="to decode in a conversation")
    parser.add_argument("--turns", type=int, default=3, help="conversations for each runtime")
    args = parser.parse_args()

    columns = "Model", "Threads", "Prefill, tokens/s", "Decode, tokens/s", "Peak MB"
    print_header("each cell is flatlite's figure, then LiteRT's", *columns)
    for path in args.models or [None]:
        with tempfile.TemporaryDirectory() as folder:
            cache = os.path.join(folder, "cache")
            os.environ["FLATLITE_CACHE_DIR"] = cache  # the race warms it for the process whose memory is read
            bare = Path(folder, "model.tflite")  # LiteRT opens no container
            bare.write_bytes(ModelSource.from_path(path).data if path else transformer_models.decoder())
            for threads in args.threads:
                ours, theirs = in_fresh_process(race, bare, threads, args.tokens, args.turns)
                peaks = [peak_megabytes(package, bare, threads, args.tokens, cache) for package in PACKAGES]
                name = path.stem if path else "stand-in"
                print_row(
                    name, threads, cell(ours.prefill, theirs.prefill), cell(ours.decode, theirs.decode), cell(*peaks)
                )


if __name__ == "__main__":
    main()
