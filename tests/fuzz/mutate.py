"""Damage models, and load, allocate and invoke each in a child process with 4 GB and 20 seconds.

Reports every crash, hang and exception that is not flatlite's own. A seed and a file's name fix the damage, so
`--first SEED --count 1 MODEL` repeats a finding, and `--save FOLDER` keeps the damaged files.
"""

import argparse
import faulthandler
import gc
import importlib
import os
import pkgutil
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path
from typing import NoReturn

import flatlite
from tests.fuzz.damage import Damager, exercise

MAX_BYTES = 4 * 2**30
MAX_SECONDS = 20
LIMITS = flatlite.Limits(invoke_seconds=2)
SOUND = ["ran", "refused at load", "refused at allocation", "refused at invoke"]  # by exit status, from FIRST_STATUS
FIRST_STATUS = 40


def preload() -> None:
    """Whatever the parent has imported, no child has to."""
    for package in ("flatlite.ops", "flatlite.compiler", "flatlite.jit"):
        for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
            importlib.import_module(module.name)


def child(model: bytes, resolver: str) -> NoReturn:
    status = 1
    try:
        resource.setrlimit(resource.RLIMIT_AS, (MAX_BYTES, MAX_BYTES))
        faulthandler.enable()
        faulthandler.register(signal.SIGALRM, chain=True)  # show where it was, then die
        signal.alarm(MAX_SECONDS)
        warnings.simplefilter("error")
        reached = exercise(model, limits=LIMITS, experimental_op_resolver_type=flatlite.OpResolverType[resolver])
        status = FIRST_STATUS + SOUND.index(reached)
    except BaseException:
        traceback.print_exc(limit=-6)
    finally:
        sys.stderr.flush()
        os._exit(status)


def outcome(status: int) -> str:
    code = os.waitstatus_to_exitcode(status)
    if code < 0:
        return "HANG" if code == -signal.SIGALRM else f"CRASH ({signal.Signals(-code).name})"
    return SOUND[code - FIRST_STATUS] if 0 <= code - FIRST_STATUS < len(SOUND) else "FOREIGN EXCEPTION"


def run(args: argparse.Namespace) -> Counter[str]:
    outcomes: Counter[str] = Counter()
    running: dict[int, tuple[Path, int, bytes]] = {}

    def collect() -> None:
        pid, status = os.wait()
        path, seed, model = running.pop(pid)
        outcomes[result := outcome(status)] += 1
        if result not in SOUND:
            print(f"{result}: --first {seed} --count 1{' --gently' * args.gently} {path}", flush=True)
            if args.save:
                args.save.mkdir(parents=True, exist_ok=True)
                (args.save / f"{path.stem}-{seed}.tflite").write_bytes(model)

    for number, path in enumerate(args.models[: args.count]):
        damager = Damager(path.read_bytes())
        for seed in range(args.first + number, args.first + args.count, len(args.models)):
            model = damager.damaged(f"{path.name} {seed}", args.gently)
            gc.freeze()  # or a child's collections would copy the parent's pages
            if (pid := os.fork()) == 0:
                child(model, args.resolver)
            running[pid] = path, seed, model
            if len(running) == args.jobs:
                collect()
    while running:
        collect()
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--count", type=int, default=1000, help="mutations in all, shared evenly among the models")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=1, help="children at a time")
    parser.add_argument("--gently", action="store_true", help="change only values: goes deeper, and takes longer")
    parser.add_argument("--resolver", default="AUTO", choices=["AUTO", "BUILTIN_REF"])
    parser.add_argument("--save", type=Path, metavar="FOLDER")
    args = parser.parse_args()
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("FLATLITE_CACHE_DIR", cache)
        preload()
        builder = flatlite.ModelBuilder()
        builder.output(builder.op("NEG", [builder.input("x", [1])]))
        exercise(builder.build())  # sets up LLVM, once for all
        outcomes = run(args)
    print(f"{outcomes.total():,} mutations in {time.monotonic() - start:.0f} s: {dict(outcomes.most_common())}")
    return int(not outcomes.keys() <= set(SOUND))


if __name__ == "__main__":
    sys.exit(main())
