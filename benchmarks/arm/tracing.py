"""Recording the Arm instructions that one warm invoke executes.

The runtime runs in an Arm CPython under qemu-user, which shows it the core's identity and features, so it picks the
kernels that it would pick there. `plugin.c` records each basic block that runs.
"""

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from benchmarks.processes import ROOT

HERE = Path(__file__).parent
MARK = 0x7A11F001  # a system call with this first argument starts or ends a trace


class Trace(NamedTuple):
    """The code that ran."""

    blocks: list[list[str]]  # the assembly of each basic block
    order: np.ndarray  # the blocks' numbers, in the order in which they ran

    def block_sizes(self) -> np.ndarray:
        """How many instructions each block has."""
        return np.array([len(block) for block in self.blocks], np.int64)


def output_of(*command: object, **options: Any) -> str:
    """What a program prints. If it fails, so does the benchmark."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def record(work: Path, cpu: str, module: str, models: Sequence[Path]) -> list[Trace]:
    """A trace of each model, run by the `Interpreter` of `module` on QEMU's `cpu`. `setup.sh` has filled `work`."""
    root = work / "arm64"
    environment = {
        "PYTHONHOME": str(root / "usr"),
        "PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(work / "site")]),
        "PYTHONHASHSEED": "0",
        "PYTHONPYCACHEPREFIX": str(work / "bytecode"),
        "FLATLITE_CACHE_DIR": str(work / "cache"),
        "OPENBLAS_NUM_THREADS": "1",
    }
    with TemporaryDirectory(dir=work) as name:
        folder = Path(name)
        plugin = folder / "plugin.so"
        output_of("cc", "-O2", "-shared", "-fPIC", f"-DMARK={MARK}", HERE / "plugin.c", "-o", plugin)
        qemu = [work / "tools/bin/qemu-execve-aarch64", "-cpu", cpu, "-L", root, "-plugin", plugin]
        python = [root / "usr/bin/python3", "-s", "-P", HERE / "guest.py"]
        output_of(*qemu, *python, MARK, module, *(model.resolve() for model in models), cwd=folder, env=environment)

        lines = (folder / "blocks").read_text().splitlines()
        blocks = _disassembled(work, [line.split() for line in lines])
        return [Trace(blocks, np.fromfile(folder / str(number), np.uint32)) for number in range(len(models))]


def _disassembled(work: Path, blocks: list[list[str]]) -> list[list[str]]:
    """The blocks, with each instruction's assembly in place of its bytes."""
    encodings = sorted({encoding for block in blocks for encoding in block})
    command = [work / "tools/bin/llvm-mc", "--disassemble", "-triple=aarch64", "-mattr=+all"]
    listing = output_of(*command, input="\n".join(encodings))
    instructions = [line.partition("//")[0] for line in listing.splitlines() if re.match(r"\t\w", line)]
    assembly = {encoding: " ".join(text.split()) for encoding, text in zip(encodings, instructions, strict=True)}
    return [[assembly[encoding] for encoding in block] for block in blocks]
