"""LiteRT-LM's files: a version, a FlatBuffers header, and sections that hold models, a tokeniser and metadata."""

import struct

from flatlite.base.errors import ModelError
from flatlite.base.limits import Limits
from flatlite.schema.containers.member import HEAD_BYTES, MAX_MEMBERS, Member
from flatlite.schema.wire.decoder import FlatBufferDecoder, text
from flatlite.schema.wire.layout import Layout, Record

MAJOR_VERSION = 1

_LAYOUT = Layout("litertlm.fbs")
_PREAMBLE = struct.Struct("<8x3I4xQ")  # the version, and where the header ends


def members(data: memoryview, limits: Limits) -> list[Member]:
    """The file's sections. A model is named by its role, as in "tf_lite_embedder", and any other by its type.

    A name that is taken already gets the section's number as a suffix.
    """
    found: dict[str, memoryview] = {}
    for number, section in enumerate(_sections(data)):
        name = _name(section)
        begin = section.get("begin", 0)
        end = section.get("end", 0)
        if not begin <= end <= len(data):
            raise ModelError(
                f"the .litertlm file is damaged or cut short: its section {name!r} "
                f"lies from byte {begin:,} to {end:,}, and the file has {len(data):,}"
            )
        if name in found:
            name = f"{name}_{number}"
        found[name] = data[begin:end]
    return [(name, bytes(content[:HEAD_BYTES]), content.toreadonly) for name, content in found.items()]


def _sections(data: memoryview) -> list[Record]:
    """Check the file's version, and decode its header's record of each section."""
    if len(data) < _PREAMBLE.size:
        raise ModelError(f"the .litertlm file is cut short: it has only {len(data)} bytes")
    major, minor, patch, end = _PREAMBLE.unpack_from(data)
    if major != MAJOR_VERSION:
        raise ModelError(f"the .litertlm file has version {major}.{minor}.{patch}, and only {MAJOR_VERSION}.x is read")
    try:
        header = FlatBufferDecoder(_LAYOUT, data[_PREAMBLE.size : end], _check_count).root("Header")
    except ModelError as error:
        raise ModelError(f"in the .litertlm header, {error}") from None
    return list(header.get("contents", {}).get("sections", []))


def _check_count(table: str, count: int) -> None:
    """Refuse too long a list in the header, before it is decoded."""
    if count > MAX_MEMBERS:
        raise ModelError(f"a list has {count:,} {table.lower()}s, and at most {MAX_MEMBERS:,} are read")


def _name(section: Record) -> str:
    """A section's type in lower case, or for a model the role that its item "model_type" gives.

    Weights that are kept apart from their model have its name and "_weights".
    """
    types = _LAYOUT.members("SectionType")
    code = section.get("type", 0)
    name = types[code].lower() if code < len(types) else "section"
    if name not in ("model", "weights"):
        return name
    items = {item.get("key"): item.get("value") or {} for item in section.get("items", [])}
    model_type = items.get(b"model_type", {})
    role = text(model_type.get("value", b"tf_lite_prefill_decode"))
    return role if name == "model" else f"{role}_weights"
