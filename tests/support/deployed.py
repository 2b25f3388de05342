"""Running compiled libraries, and the Python that loads them, as on the machine that they are deployed to.

An Arm system and a Windows one are large downloads. `make test-arm` and `make test-windows` set them up, and then run
the tests that need them, with the folder in an environment variable. Elsewhere those tests are skipped.
"""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.emulated import qemu

ARM_HOME = os.environ.get("FLATLITE_TEST_ARM_HOME")
WINDOWS_HOME = os.environ.get("FLATLITE_TEST_WINDOWS_HOME")

needs_x86_linux = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="it needs x86-64 Linux"
)
needs_arm = pytest.mark.skipif(not ARM_HOME, reason="`make test-arm` runs it")
needs_wine = pytest.mark.skipif(not WINDOWS_HOME, reason="`make test-windows` runs it")


def output_of(*command, **options):
    """The standard output of a command that must succeed."""
    done = attempt(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def attempt(*command, **options):
    return subprocess.run(list(map(str, command)), input="", capture_output=True, text=True, **options)


def on_arm(cpu):
    """The words that run an Arm Linux program on one of QEMU's CPUs."""
    return [qemu.program(), "-cpu", cpu, "-L", f"{ARM_HOME}/arm64"]


def arm_python(cpu, packages):
    """The words that run Arm's Python, with NumPy as its only package. `packages` is a new folder for that."""
    link_numpy(Path(ARM_HOME, "site"), packages)
    variables = [f"PYTHONHOME={ARM_HOME}/arm64/usr", f"PYTHONPATH={packages}"]
    return ["env", *variables, *on_arm(cpu), f"{ARM_HOME}/arm64/usr/bin/python3", "-S"]


def link_numpy(site, folder):
    """Make NumPy, and nothing else from the folder of packages `site`, importable from `folder`."""
    folder.mkdir()
    for name in "numpy", "numpy.libs":
        if (site / name).exists():
            (folder / name).symlink_to(site / name)
