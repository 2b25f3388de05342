"""What pip is asked to install."""

import runpy
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from flatlite.jit import LLVMLITE_VERSION, NUMBA_VERSION

ROOT = Path(__file__).parents[1]
SETUP = runpy.run_path(str(ROOT / "setup.py"))
OPTIONAL = {"llvmlite", "ml_dtypes", "google-re2"}


def test_the_llvmlite_that_is_checked_for_is_the_one_that_is_required():
    (required,) = (r for r in map(Requirement, SETUP["requirements"](set())) if r.name == "llvmlite")
    major, minor = map(int, LLVMLITE_VERSION.split("."))
    assert required.specifier == f">={major}.{minor},<{major}.{minor + 1}"


def test_the_docs_name_the_versions_that_the_warning_does():
    page = (ROOT / "docs" / "installing.md").read_text("utf-8")
    assert f'pip install "llvmlite=={LLVMLITE_VERSION}.*" "numba=={NUMBA_VERSION}.*"' in page


@pytest.mark.parametrize(
    ("system", "kernel", "bits", "is_free_threaded", "expected"),
    [
        ("linux", "x86_64", 64, False, OPTIONAL),
        ("linux", "x86_64", 64, True, {"llvmlite", "ml_dtypes"}),
        ("linux", "aarch64", 64, False, OPTIONAL),
        ("linux", "aarch64", 32, False, set()),  # 32-bit Raspberry Pi OS
        ("linux", "armv7l", 32, False, set()),
        ("win32", "AMD64", 64, True, {"llvmlite", "ml_dtypes"}),
        ("win32", "AMD64", 32, False, {"google-re2"}),
    ],
)
def test_each_python_is_given_only_what_has_a_wheel_for_it(system, kernel, bits, is_free_threaded, expected):
    left_out = SETUP["without_wheels"](
        is_free_threaded=is_free_threaded, is_32_bit=bits == 32, is_windows=system == "win32"
    )
    environment = {"sys_platform": system, "platform_machine": kernel, "python_version": "3.14"}
    requirements = map(Requirement, SETUP["requirements"](left_out))
    names = {r.name for r in requirements if r.marker is None or r.marker.evaluate(environment)}
    assert names & OPTIONAL == expected
    assert names >= {"numpy", "flatbuffers", "blake3"}
