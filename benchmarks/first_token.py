"""The time from a process's launch to a language model's first token, beside LiteRT-LM's. Prints a Markdown table.

Each figure is the best of several warm starts, which the programs make in turns. The peer is `litert-lm-api`, which
may be installed in another Python.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.report import print_header, print_row

PROMPT = "What is the capital of France?"
OUR_PROGRAM = """
import sys
from flatlite.generation import TextGenerator

model, prompt, threads = sys.argv[1:]
for piece in TextGenerator(model, num_threads=int(threads)).stream(prompt):
    print(piece.text, flush=True)
"""
PEER_PROGRAM = """
import sys
import litert_lm

model, prompt, threads = sys.argv[1:]
with litert_lm.Engine(model, backend=litert_lm.Backend.CPU(thread_count=int(threads))) as engine:
    with engine.create_conversation() as conversation:
        for piece in conversation.send_message_async(prompt):
            print(piece, flush=True)
"""


def first_token_seconds(command: list[str], cache: str) -> float:
    """Launch a program, and time it until it writes anything."""
    environment = {**os.environ, "FLATLITE_CACHE_DIR": cache}
    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log) as process:
            has_written = process.stdout.read(1)
            seconds = time.perf_counter() - began
            process.kill()
        if not has_written:
            log.seek(0)
            sys.exit(f"A measured program wrote no token:\n{log.read()}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a .litertlm file")
    parser.add_argument("--peer", metavar="PYTHON", help="a Python that has litert-lm-api")
    parser.add_argument("--threads", default="2")
    parser.add_argument("--turns", type=int, default=7)
    args = parser.parse_args()
    model = str(args.model)
    commands = {
        "TextGenerator": [sys.executable, "-c", OUR_PROGRAM, model, PROMPT, args.threads],
        "flatlite generate": [sys.executable, "-m", "flatlite", "generate", model, PROMPT, "--threads", args.threads],
    }
    if args.peer:
        commands["litert-lm-api"] = [args.peer, "-c", PEER_PROGRAM, model, PROMPT, args.threads]

    times: dict[str, list[float]] = {name: [] for name in commands}
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(1 + args.turns):  # the first turn fills the caches
            for name, command in commands.items():
                times[name].append(first_token_seconds(command, cache))
    print_header(f"{args.model.name}, {args.threads} threads", "Program", "First token, s")
    for name, seconds in times.items():
        print_row(name, f"{min(seconds[1:]):.2f}")


if __name__ == "__main__":
    main()
