"""Coverage-guided fuzzing of the reader, the prepare steps and the NumPy ops. It needs `pip install atheris`.

    python -m tests.fuzz.fuzz_model CORPUS [-max_total_time=SECONDS] [other libFuzzer flags]

A CORPUS folder that does not exist is first filled by seeds.py. Findings are written to the current folder.
"""

import subprocess
import sys
import warnings
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["flatlite"]):
    import flatlite
    from flatlite.ops.registry import BUILT_IN_OPS, FOREIGN_OPS
    from flatlite.schema import read_metadata, read_model
    from tests.fuzz.damage import Damager, exercise

    list(BUILT_IN_OPS)  # imports every op
    list(FOREIGN_OPS)

# Tight limits keep each try short.
LIMITS = flatlite.Limits(
    arena_bytes=2**24, tensor_bytes=2**22, expanded_bytes=2**24, metadata_bytes=2**20, op_work=2**28, invoke_seconds=0.1
)


def check(data: bytes) -> None:
    exercise(data, limits=LIMITS, experimental_op_resolver_type=flatlite.OpResolverType.BUILTIN_REF)
    with suppress(flatlite.FlatliteError):
        read_metadata(read_model(data, LIMITS))


def mutate(data: bytes, largest: int, seed: int) -> bytes:
    """Half of the time aim at a field, since blind changes seldom get past the reader."""
    if seed % 2:
        with suppress(flatlite.FlatliteError, IndexError):  # it may have no field left to aim at
            read_model(data, LIMITS)
            return Damager(data).damaged(seed, gently=seed % 8 > 1)
    return bytes(atheris.Mutate(data, largest))


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    if not Path(sys.argv[1]).exists():
        subprocess.run([sys.executable, "-m", "tests.fuzz.seeds", sys.argv[1]], check=True)
    warnings.simplefilter("error")
    atheris.Setup([sys.argv[0], "-timeout=20", "-rss_limit_mb=4096", *sys.argv[1:]], check, custom_mutator=mutate)
    atheris.Fuzz()
