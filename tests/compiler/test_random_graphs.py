"""A quick run of `tests/fuzz/graphs`, in which the passes meet each other."""

import subprocess
import sys

import pytest

from flatlite.jit.targets import TARGETS
from tests.support.compiled import HOST, TESTED_TARGETS

EACH = 20

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it forks")


def fuzz(first, count, *flags):
    command = [sys.executable, "-m", "tests.fuzz.graphs", "--seeds", f"{first}:{first + count}"]
    done = subprocess.run([*command, *flags], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{count} graphs" in done.stdout
    return done.stdout


@pytest.mark.parametrize("target", TESTED_TARGETS.values(), ids=TESTED_TARGETS)
@pytest.mark.slow
def test_native_code_and_the_numpy_ops_agree_with_litert(target):
    fuzz(EACH * TARGETS.index(target), EACH, "--targets", target.name)


def test_with_its_numerics_they_agree_with_micro():
    pytest.importorskip("tflite_micro")
    assert " 0 without Micro" in fuzz(29, 3, "--targets", HOST.name, "--numerics", "micro")
