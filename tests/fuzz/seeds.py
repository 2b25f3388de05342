"""Fill a folder with the small models that the ops' tests build: one for each combination of ops and types."""

import hashlib
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pytest

from flatlite import FlatliteError, ModelBuilder
from flatlite.schema import read_model

TESTS = Path(__file__).resolve().parents[1]
LARGEST = 4096


def harvest(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    build = ModelBuilder.build

    def build_and_keep(builder: ModelBuilder) -> bytes:
        data = build(builder)
        with suppress(FlatliteError):
            graphs = read_model(data).subgraphs
            ops = sorted({op.name for graph in graphs for op in graph.operators})
            types = sorted({tensor.type for graph in graphs for tensor in graph.tensors})
            path = folder / f"{hashlib.sha256(repr((ops, types)).encode()).hexdigest()[:16]}.tflite"
            if len(data) <= LARGEST and not path.exists():
                path.write_bytes(data)
        return data

    with mock.patch.object(ModelBuilder, "build", build_and_keep):
        pytest.main(["-q", *(str(TESTS / part) for part in ("ops/builtin", "ops/custom", "interpreter/prepare"))])


if __name__ == "__main__":
    harvest(Path(sys.argv[1]))
