"""Finds flatlite's folders, and chooses its dependencies for this Python. The rest is in pyproject.toml.

Four folders at the top level install inside the package, as in `flatlite.ops`, since their names belong to other
projects on PyPI. In a clone, links to them in src/flatlite make the package whole, so an editable install only has to
put src on the path, where editors and type checkers find it too. No other install needs the links.

Some dependencies have no wheel for a free-threaded or a 32-bit Python, and pip would fail in compiling them. No
environment marker tells of either: a 32-bit Python on a 64-bit kernel reports the kernel's machine.
"""

import re
import sys
import sysconfig
import tomllib
from pathlib import Path

ROOT = Path(__file__).parent
TOP_LEVEL_FOLDERS = "schema", "ops", "interpreter", "tools"


def without_wheels(*, is_free_threaded: bool, is_32_bit: bool, is_windows: bool) -> set[str]:
    """The dependencies that have no wheel for this kind of Python, beyond those that their markers leave out."""
    names = set()
    if is_32_bit:
        names |= {"llvmlite", "ml_dtypes"}
    if is_free_threaded or (is_32_bit and not is_windows):
        names.add("google-re2")
    return names


def requirements(left_out: set[str]) -> list[str]:
    """The dependencies that pyproject.toml lists, but for the packages named in `left_out`."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    listed = project["tool"]["flatlite"]["dependencies"]
    return [requirement for requirement in listed if re.split(r"[^\w.-]", requirement)[0] not in left_out]


def package_folders(*, is_editable: bool) -> dict[str, str]:
    """The `package_dir` for setuptools: the folder of each package that does not lie inside its parent's.

    An editable install needs only src, if the links there work. Git on Windows may check links out as files.
    """
    has_links = all((ROOT / "src" / "flatlite" / name).is_dir() for name in TOP_LEVEL_FOLDERS)
    if is_editable and has_links:
        return {"": "src"}
    return {"flatlite": "src/flatlite", **{f"flatlite.{name}": name for name in TOP_LEVEL_FOLDERS}}


def packages() -> list[str]:
    """The name of every package to install, in src/flatlite and in the top-level folders."""
    from setuptools import find_namespace_packages

    found = set()
    for package, folder in package_folders(is_editable=False).items():
        inner = find_namespace_packages(str(ROOT / folder), exclude=["*__pycache__"])
        found |= {package, *(f"{package}.{name}" for name in inner)}
    return sorted(found)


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

    setup(
        packages=packages(),
        package_dir=package_folders(is_editable="editable_wheel" in sys.argv),
        install_requires=requirements(left_out),
        distclass=TaggedDistribution,
    )


if __name__ == "__main__":
    main()
