"""A quick run of `fuzz/graphs`, in which the passes meet each other."""

import subprocess
import sys
from pathlib import Path

import pytest
from compiled import TESTED_TARGETS

from flatlite.jit.targets import TARGETS

EACH = 20


@pytest.mark.skipif(sys.platform == "win32", reason="it forks")
@pytest.mark.parametrize("target", TESTED_TARGETS.values(), ids=TESTED_TARGETS)
def test_native_code_and_the_numpy_ops_agree_with_litert(target):
    first, folder = EACH * TARGETS.index(target), Path(__file__).parents[2] / "fuzz" / "graphs"
    command = [sys.executable, folder, "--seeds", f"{first}:{first + EACH}", "--targets", target.name]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{EACH} graphs" in done.stdout
