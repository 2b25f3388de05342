import json
from typing import NamedTuple

import numpy as np
import pytest

from flatlite import ModelBuilder
from flatlite.jit import cache_notes
from flatlite.tools.cli import exit_code


class Ended(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def error(self):
        """The message of a failure, which is always one line and nothing else."""
        assert self.code in (1, 2)
        assert self.out == ""
        (line,) = self.err.splitlines()
        assert line.startswith("error: ")
        assert not line.startswith("error: unexpected")
        return line


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command line in an empty folder."""
    # Tests share a cache, in which earlier ones may have left code for other targets only.
    monkeypatch.setattr(cache_notes, "_foreign_code", lambda markers: None)
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: Ended(exit_code(list(map(str, arguments))), *capsys.readouterr())


@pytest.fixture
def echo(tmp_path):
    """Writes a model whose output is its input, which shows what the command line fed it."""

    def write(shape, dtype=np.float32, name="x", **quantization):
        builder = ModelBuilder()
        builder.output(builder.input(name, shape, dtype, **quantization))
        builder.save(tmp_path / "echo.tflite")
        return tmp_path / "echo.tflite"

    return write


@pytest.fixture
def difference(tmp_path):
    """y = a − b, on [1, 2]."""
    builder = ModelBuilder()
    a, b = builder.input("a", (1, 2)), builder.input("b", (1, 2))
    builder.output(builder.op("SUB", [a, b], builder.tensor((1, 2), name="y")))
    builder.save(tmp_path / "difference.tflite")
    return tmp_path / "difference.tflite"


OPS = """
from dataclasses import dataclass
import numpy as np
import flatlite

@flatlite.custom_op("Atan")
def atan(x, *, scale=1.0):
    return scale * np.arctan(x)

@flatlite.custom_op("Total")
@dataclass
class Total:
    gain: float

    @classmethod
    def prepare(cls, x, *, gain):
        return flatlite.Prepared(cls(gain), outputs=[x], state=[flatlite.Spec(x.shape, x.dtype)])

    def run(self, x, *, state):
        state[0][...] += self.gain * x
        return state[0]
"""


@pytest.fixture
def custom(tmp_path):
    """y = 3 × (2 atan(x + 1) + 1) + 1 on a first run, with a custom op of each form. Those are in ops.py."""
    builder, one = ModelBuilder(), np.float32([1])
    x = builder.custom("Atan", [builder.op("ADD", [builder.input("x", (1, 4)), one])], scale=2.0)
    x = builder.custom("Total", [builder.op("ADD", [x, one])], gain=3.0)
    builder.output(builder.op("ADD", [x, one], builder.tensor((1, 4), name="y")))
    builder.save(tmp_path / "custom.tflite")
    (tmp_path / "ops.py").write_text(OPS)
    return tmp_path / "custom.tflite"
