"""The name of a library, which is that of its files and its Python module, and the prefix of its C identifiers."""

import keyword
import re
import sys
from pathlib import Path

MAX_NAME_LENGTH = 64


def default_name(model_path: str) -> str:
    """A library's name for a model: its file's, with an underscore for whatever an identifier cannot have."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", Path(model_path).stem).strip("_")
    if why_not_a_name(name):
        name = f"model_{name}"
    return name[:MAX_NAME_LENGTH].rstrip("_")


def why_not_a_name(name: str) -> str | None:
    """Why a library cannot have this name, or None if it can."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or len(name) > MAX_NAME_LENGTH:
        return f"it must be a letter and then letters, digits or underscores, {MAX_NAME_LENGTH} at most"
    if keyword.iskeyword(name) or name in sys.stdlib_module_names or name in ("numpy", "flatlite"):
        return "Python has that name already, so the module could not be imported, or would hide another"
    if name in ("c", "m", "dl", "rt", "pthread"):
        return "the C library has that name already"
    return None
