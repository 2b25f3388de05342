"""Finding the model in a file as people have it: bare, or inside a container of another kind."""

import re
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module

from flatlite.base.errors import ModelError
from flatlite.base.limits import Limits
from flatlite.schema.containers.member import HEAD_BYTES, Member

# The module for each kind of container, and a pattern for how such a file starts. MediaPipe puts a few zeros before
# its zips. Text has UTF-16's byte order mark, or else no control characters but white space.
KINDS = {
    ".zips": rb"\0{0,15}PK[\3\5]",
    ".litertlm": rb"LITERTLM",
    ".c_arrays": rb"\xff\xfe|\xfe\xff|[^\0-\x08\x0e-\x1f]+\Z",
}
SUFFIXES = ".tflite", ".lite", ".task", ".litertlm", ".c", ".cc", ".cpp", ".h", ".hpp"  # only where a name must tell
MAX_DEPTH = 3  # of containers inside containers
MAX_NAMED = 20  # models that an error's message lists


def is_model(data: bytes | memoryview) -> bool:
    """Whether the bytes start as a .tflite model does, with its FlatBuffers file identifier."""
    return bytes(data[4:8]) == b"TFL3"


def unwrapped(data: memoryview, limits: Limits, path: str = "", wanted: str = "") -> memoryview:
    """The model that `data` is or holds.

    `wanted` names one of several, ignoring case if no name matches exactly. `path` is where `data` came from, for
    errors.
    """
    if is_model(data) and not wanted:
        return data
    readers = dict(_models(data, limits, MAX_DEPTH))
    if wanted in readers:
        return readers[wanted]()
    matching = [name for name in readers if not wanted or name.lower() == wanted.lower()]
    if len(matching) == 1:
        return readers[matching[0]]()
    raise ModelError(_why_no_model(data, path, wanted, list(readers)))


def _why_no_model(data: memoryview, path: str, wanted: str, names: list[str]) -> str:
    """The message for a file in which `wanted` picks no single model. `names` are those of the models that it holds."""
    subject = repr(path) if path else "this"
    if is_model(data):
        return f"{subject} is one model, and holds no {wanted!r}"
    if not names and _kind(bytes(data[:HEAD_BYTES])) in (".zips", ".litertlm"):
        return f"{subject} is a container with no model in it: nothing there is a .tflite model, nor a bundle of them"
    if not names:
        return (
            f"{subject} is not a .tflite model, nor a bundle or C source that defines one: "
            f"it starts with {bytes(data[:8])!r}, not 4 bytes and 'TFL3'"
        )
    listing = ", ".join(map(repr, names[:MAX_NAMED]))
    if len(names) > MAX_NAMED:
        listing += ", ..."
    problem = f"has no model {wanted!r}, only {listing}" if wanted else f"holds {len(names)} models: {listing}"
    example = f"{path or 'FILE'}/{names[0]}"
    return f"{subject} {problem}; choose one by its path, as in {example!r}"


def members(data: memoryview, limits: Limits) -> Iterable[Member]:
    """All that `data` holds, models or not. Nothing, if it is no container."""
    if is_model(data):
        return ()
    kind = _kind(bytes(data[:HEAD_BYTES]))
    if kind is None:
        return ()
    found: Iterable[Member] = import_module(kind, __package__).members(data, limits)
    return found


def _models(data: memoryview, limits: Limits, depth: int) -> Iterator[tuple[str, Callable[[], memoryview]]]:
    """Each model in a container, as its path and a function that reads it. Zips inside are searched to `depth`."""
    for name, head, read in members(data, limits):
        if is_model(head):
            yield name, read
        elif _kind(head) == ".zips":
            if depth == 1:
                raise ModelError(f"the bundles in {name!r} are nested more than {MAX_DEPTH} deep")
            for inner_name, read_inner in _models(read(), limits, depth - 1):
                yield f"{name}/{inner_name}", read_inner


def _kind(head: bytes) -> str | None:
    """The key in `KINDS` of the container that starts with these bytes, if any does."""
    for kind, pattern in KINDS.items():
        if re.match(pattern, head):
            return kind
    return None
