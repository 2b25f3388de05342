"""Write the indexes that say which module registers each op and each lowering rule.

    python -m tests.make_indexes [--check]

It imports every module that may register one, and notes whose top-level code each registration came from.
"""

import inspect
import pkgutil
import sys
import textwrap
from collections import defaultdict
from importlib import import_module
from pathlib import Path

from flatlite.ops.lazy_registry import LazyRegistry

PACKAGES = "flatlite.ops", "flatlite.compiler.lowering"
# For each index: the module that has its registries, and their names.
INDEXES = {
    "flatlite.ops.index": ("flatlite.ops.registry", ["BUILT_IN_OPS", "FOREIGN_OPS"]),
    "flatlite.compiler.lowering.index": ("flatlite.compiler.lowering.rules", ["RULES"]),
}
HEADER = '''"""The names that importing each module registers. Do not edit: `make generate` writes this file."""'''


def module_being_imported():
    frame = inspect.currentframe()
    while frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame.f_globals["__name__"]


def registrations():
    """{registry: {module: names}}. Call this before any op has been imported."""
    found = defaultdict(lambda: defaultdict(set))
    add = LazyRegistry.add

    def add_and_note(registry, name, item):
        module = module_being_imported()
        if any(name in names for other, names in found[registry].items() if other != module):
            sys.exit(f"{name} is registered by two modules")
        found[registry][module].add(name)
        add(registry, name, item)

    LazyRegistry.add = add_and_note
    for package in PACKAGES:
        for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
            import_module(module.name)
    return found


def table(title, names_by_module):
    lines = [f"{title} = {{"]
    for module, names in sorted(names_by_module.items()):
        wrapped = textwrap.wrap(" ".join(sorted(names)), 120, initial_indent=" " * 8, subsequent_indent=" " * 8)
        lines += [f'    "{module}": """', *wrapped, '    """,']
    return "\n".join([*lines, "}"])


def main():
    found = registrations()
    for index, (home, titles) in INDEXES.items():
        tables = [table(title, found[getattr(import_module(home), title)]) for title in titles]
        text = "\n\n".join([HEADER, *tables]) + "\n"
        path = Path(import_module(index).__file__)
        if "--check" not in sys.argv:
            path.write_text(text, "utf-8")
        elif path.read_text("utf-8") != text:
            sys.exit(f"{index} is out of date: run `make generate`")


if __name__ == "__main__":
    main()
