"""Count the instructions of one invoke on an emulated CPU, for each multiply-add of the model."""

import argparse
from pathlib import Path

import numpy as np

import flatlite
from flatlite.interpreter.delegates.native import NativeDelegate
from flatlite.jit.targets import Target
from tests.support import emulated


class Counter:
    def __init__(self, machine: str) -> None:
        self.count, cpu = 0, emulated.cpu(machine)
        if machine == "x86_64":
            cpu.hook.after_execution = lambda *_: self.add(1)
        else:
            from unicorn import UC_HOOK_BLOCK

            cpu.guest.hook_add(UC_HOOK_BLOCK, lambda guest, address, size, _: self.add(size // 4))

    def add(self, count: int) -> None:
        self.count += count


def per_multiply_add(path: Path, target: Target, counter: Counter) -> float:
    plain = {"experimental_op_resolver_type": flatlite.OpResolverType.BUILTIN_REF}
    compiled = flatlite.Interpreter(path, experimental_delegates=[NativeDelegate(target)], **plain)
    inputs = [np.zeros(detail["shape"], detail["dtype"]) for detail in compiled.get_input_details()]
    counter.count = 0
    compiled.run(*inputs)
    return counter.count / sum(timing.multiply_adds for timing in flatlite.Interpreter(path, **plain).profile(1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--targets", nargs="+", default=["avx512-vnni", "neon-dot"])
    args = parser.parse_args()
    targets = [target for target in emulated.RUNNABLE if target.name in args.targets]
    emulated.ON_HARDWARE = ()
    emulated.install()
    counters = {machine: Counter(machine) for machine in {target.machine for target in targets}}
    print("| Model |", " | ".join(f"`{target.name}`" for target in targets), "|\n| --- |" + " ---: |" * len(targets))
    for path in args.models:
        cells = [f"{per_multiply_add(path, target, counters[target.machine]):.3f}" for target in targets]
        print("|", " | ".join([path.stem, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
