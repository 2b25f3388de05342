import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from flatlite import ArgumentError
from flatlite.jit.memory import aligned_bytes
from tests.support.small_models import chain, load

pytestmark = pytest.mark.skipif(os.name != "posix", reason="guard pages need POSIX")

# Copies five numbers. The arguments plant a fault: which array is addressed wrongly, and by how much.
PROGRAM = """
import resource, sys
import numpy as np
import flatlite

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
shifts = {"x": 0, "weights": 0, "out": 0, "scratch": 0, "state": 0, sys.argv[1]: int(sys.argv[2])}

@flatlite.custom_op("Copy")
class Copy:
    @classmethod
    def prepare(cls, x, weights):
        return flatlite.Prepared(cls(), [x.shaped([5])], scratch=[x.shaped([5])], state=[x.shaped([5])])

    def run(self, x, weights, *, scratch, state):
        raise AssertionError("the kernel is meant to run")

    def kernel(self, k, x, weights, out, *, scratch, state):
        with k.loop(5) as i:
            at = {name: i + shift for name, shift in shifts.items()}
            scratch[0][at["scratch"]] = state[0][at["state"]] = out[at["out"]] = x[at["x"]] * weights[at["weights"]]

builder = flatlite.ModelBuilder()
builder.output(builder.custom("Copy", [builder.input("x", [5]), np.ones(5, np.float32)]))
flatlite.Interpreter(model_content=builder.build(), ops=[Copy]).run(np.ones(5, np.float32))
"""


def exit_status(mode, array, shift):
    command = [sys.executable, "-c", PROGRAM, array, str(shift)]
    return subprocess.run(command, env=os.environ | {"FLATLITE_GUARD": mode}, check=False).returncode


@pytest.mark.parametrize("mode", ["1", "start"])
def test_a_sound_kernel_passes(mode):
    assert exit_status(mode, "x", 0) == 0


@pytest.mark.parametrize(
    ("mode", "array", "shift"),
    [*(("1", array, 1) for array in ("x", "weights", "out", "scratch", "state")), ("start", "out", -1)],
)
def test_an_overrun_by_one_element_is_caught(mode, array, shift):
    assert -exit_status(mode, array, shift) in (signal.SIGSEGV, signal.SIGBUS)


@pytest.mark.parametrize("mode", ["1", "start"])
@pytest.mark.parametrize("count", [0, 1, 1024, 1025])
def test_unwritten_floats_are_nan(monkeypatch, mode, count):
    monkeypatch.setenv("FLATLITE_GUARD", mode)
    assert np.isnan(aligned_bytes(4 * count).view(np.float32)).sum() == count


def test_an_unknown_mode_is_refused(monkeypatch):
    monkeypatch.setenv("FLATLITE_GUARD", "middle")
    with pytest.raises(ArgumentError, match="1 or start"):
        load(chain())
