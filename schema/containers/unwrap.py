"""Models as people have them: bare, or inside a file of another kind."""

import re
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module

from flatlite.base.errors import ModelError
from flatlite.base.limits import Limits
from flatlite.schema.containers.member import HEAD_BYTES, Member

# How each kind of container starts. MediaPipe puts a few zeros before its zips, and text may be UTF-16.
KINDS = {
    ".zips": rb"\0{0,15}PK[\3\5]",
    ".litertlm": rb"LITERTLM",
    ".c_arrays": rb"\xff\xfe|\xfe\xff|[^\0-\x08\x0e-\x1f]+\Z",
}
SUFFIXES = ".tflite", ".lite", ".task", ".litertlm", ".c", ".cc", ".cpp", ".h", ".hpp"  # only where a name must tell
MAX_DEPTH = 3
MAX_NAMED = 20


def is_model(data: bytes | memoryview) -> bool:
    return bytes(data[4:8]) == b"TFL3"


def unwrapped(data: memoryview, limits: Limits, path: str = "", wanted: str = "") -> memoryview:
    """The model that `data` is or holds. `wanted` names one of several, and `path` is where `data` came from."""
    if is_model(data) and not wanted:
        return data
    found = dict(_models(data, limits, MAX_DEPTH))
    matching = [name for name in found if name == wanted] or [n for n in found if wanted.lower() in ("", n.lower())]
    if len(matching) == 1:
        return found[matching[0]]()
    subject = repr(path) if path else "this"
    if is_model(data):
        raise ModelError(f"{subject} is one model, and holds no {wanted!r}")
    if not found:
        raise ModelError(
            f"{subject} is not a .tflite model, nor a bundle or C source that defines one: "
            f"it starts with {bytes(data[:8])!r}, not 4 bytes and 'TFL3'"
        )
    names = ", ".join(map(repr, list(found)[:MAX_NAMED])) + ", ..." * (len(found) > MAX_NAMED)
    problem = f"has no model {wanted!r}, only {names}" if wanted else f"holds {len(found)} models: {names}"
    example = f"{path or 'FILE'}/{next(iter(found))}"
    raise ModelError(f"{subject} {problem}; choose one by its path, as in {example!r}")


def members(data: memoryview, limits: Limits) -> Iterable[Member]:
    """All that `data` holds, models or not. Nothing, if it is no container."""
    kind = None if is_model(data) else _kind(bytes(data[:HEAD_BYTES]))
    return import_module(kind, __package__).members(data, limits) if kind else ()


def _models(data: memoryview, limits: Limits, depth: int) -> Iterator[tuple[str, Callable[[], memoryview]]]:
    for name, head, read in members(data, limits):
        if is_model(head):
            yield name, read
        elif _kind(head) == ".zips":
            if depth == 1:
                raise ModelError(f"the bundles in {name!r} are nested more than {MAX_DEPTH} deep")
            yield from ((f"{name}/{inner}", reader) for inner, reader in _models(read(), limits, depth - 1))


def _kind(head: bytes) -> str | None:
    return next((kind for kind, start in KINDS.items() if re.match(start, head)), None)
