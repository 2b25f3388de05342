"""Count the instructions of one invoke, for each multiply-add. Prints a Markdown table for each emulated CPU."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import flatlite
from benchmarks import models
from benchmarks.report import print_header, print_row
from flatlite.base.arrays import PRECISIONS
from flatlite.interpreter.delegates.native import NativeDelegate
from flatlite.jit.targets import Target, in_bfloat16
from tests.support import emulated

ARM_INSTRUCTION_BYTES = 4


class InstructionCounter:
    """Counts what a machine's emulator executes: Bochs reports each instruction, and Unicorn each basic block."""

    def __init__(self, machine: str) -> None:
        self.count = 0
        cpu = emulated.cpu("x86" if machine == "x86_64" else "arm")
        if machine == "x86_64":
            cpu.hook.after_execution = self._count_instruction
        else:
            from unicorn import UC_HOOK_BLOCK

            cpu.guest.hook_add(UC_HOOK_BLOCK, self._count_block)

    def _count_instruction(self, *_: object) -> None:
        self.count += 1

    def _count_block(self, guest: object, address: int, size: int, user_data: object) -> None:
        self.count += size // ARM_INSTRUCTION_BYTES


def per_multiply_add(path: Path, target: Target, counter: InstructionCounter) -> float:
    """The instructions of the target's code, over the multiply-adds that the reference ops need."""
    reference = {"experimental_op_resolver_type": flatlite.OpResolverType.BUILTIN_REF}
    multiply_adds = sum(timing.multiply_adds for timing in flatlite.Interpreter(path, **reference).profile(1))
    compiled = flatlite.Interpreter(path, experimental_delegates=[NativeDelegate(target)], **reference)
    inputs = [np.zeros(detail["shape"], detail["dtype"]) for detail in compiled.get_input_details()]
    counter.count = 0
    compiled.run(*inputs)
    return counter.count / multiply_adds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help=".tflite files; without any, one is built")
    parser.add_argument("--targets", nargs="+", default=["avx512-vnni", "neon-dot"])
    parser.add_argument("--precision", choices=PRECISIONS, default="float32")
    args = parser.parse_args()
    targets = [target for target in emulated.RUNNABLE if target.name in args.targets]
    if args.precision == "bfloat16":
        targets = list(map(in_bfloat16, targets))
    if any(emulated.emulator_for(target) == "qemu" for target in targets):
        parser.error("Unicorn has no i8mm: count those instructions with python -m benchmarks.arm")
    emulated.ON_HARDWARE = ()  # even this CPU's own code is emulated, so that it is counted
    emulated.install()
    machines = {target.machine for target in targets}
    counters = {machine: InstructionCounter(machine) for machine in machines}
    with tempfile.TemporaryDirectory() as folder:
        stand_in = Path(folder, "dense_int8.tflite")
        stand_in.write_bytes(models.dense(np.int8, batch=16))
        for target in targets:
            cpu = f"Emulated {target.name}, {target.precision}"
            print_header("for each multiply-add", "Model", "Instructions", cpu=cpu)
            for path in args.models or [stand_in]:
                print_row(path.stem, f"{per_multiply_add(path, target, counters[target.machine]):.3f}")


if __name__ == "__main__":
    main()
