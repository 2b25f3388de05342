"""Chooses the dependencies for the Python that installs flatlite. All else about the package is in pyproject.toml.

Some dependencies have no wheel for a free-threaded or a 32-bit Python, and pip would fail in compiling them. No
environment marker tells of either: a 32-bit Python on a 64-bit kernel reports the kernel's machine.
"""

import re
import sys
import sysconfig
import tomllib
from pathlib import Path


def without_wheels(*, is_free_threaded: bool, is_32_bit: bool, is_windows: bool) -> set[str]:
    """The packages to leave out, beyond those that their markers do."""
    names = set()
    if is_32_bit:
        names |= {"llvmlite", "ml_dtypes"}
    if is_free_threaded or (is_32_bit and not is_windows):
        names.add("google-re2")
    return names


def requirements(left_out: set[str]) -> list[str]:
    project = tomllib.loads(Path(__file__).with_name("pyproject.toml").read_text("utf-8"))
    listed = project["tool"]["flatlite"]["dependencies"]
    return [requirement for requirement in listed if re.split(r"[^\w.-]", requirement)[0] not in left_out]


def main() -> None:
    from setuptools import Distribution, setup

    left_out = without_wheels(
        is_free_threaded=bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
        is_32_bit=sys.maxsize < 2**32,
        is_windows=sys.platform == "win32",
    )

    class TaggedDistribution(Distribution):
        def has_ext_modules(self) -> bool:
            """A wheel that leaves something out is tagged for this kind of Python, so that no other installs it."""
            return bool(left_out)

    setup(install_requires=requirements(left_out), distclass=TaggedDistribution)


if __name__ == "__main__":
    main()
