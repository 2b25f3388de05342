"""What an INPUT on the command line stands for, and which of a model's inputs its arrays go to.

An INPUT is a file, a folder, a glob, "-" for standard input, or a literal such as [1,2,3].
"""

import glob
import io
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import PurePath
from typing import IO, NamedTuple

import numpy as np

from flatlite.base.errors import ArgumentError, MissingSettingError
from flatlite.data.conversion import Numbers
from flatlite.data.numerals import is_only_numbers, number
from flatlite.data.ports import Port

# The formats, with the suffixes of their files.
SUFFIXES = {
    "npy": ("npy",),
    "npz": ("npz",),
    "bin": ("bin", "raw"),
    "json": ("json",),
    "jsonl": ("jsonl", "ndjson"),
    "csv": ("csv", "tsv"),
    "picture": ("jpg", "jpeg", "png", "bmp", "gif", "webp", "avif", "tif", "tiff", "pgm", "ppm", "heic", "heif"),
    "video": (
        "mp4",
        "m4v",
        "mov",
        "3gp",
        "mkv",
        "webm",
        "avi",
        "mpg",
        "mpeg",
        "mts",
        "m2ts",
        "flv",
        "wmv",
        "ogv",
        "y4m",
        "h264",
        "h265",
        "hevc",
        "mjpg",
        "mjpeg",
    ),
    "sound": ("wav", "flac", "ogg", "oga", "opus", "mp3", "aif", "aiff", "m4a", "aac"),
}
# How each format starts, for standard input and for files with other suffixes. The first match counts.
MAGIC = {
    "npy": rb"\x93NUMPY",
    "npz": rb"PK[\3\5]",
    "picture": rb"\xff\xd8\xff|\x89PNG|BM....\0\0|GIF8|RIFF....WEBP|II\*\0|MM\0\*|P[2356]\s"
    rb"|....ftyp(avi[fs]|he[iv][cxms]|m[is]f1)|\s*--.{1,200}(?i:content-type: *image/jpeg)",
    "sound": rb"RIFF....WAVE|fLaC|OggS|ID3[\2-\4]|FORM....AIF|....ftypM4A",
    # MP4, Matroska, AVI, FLV, Y4M, MPEG's program and transport streams, and H.264 or HEVC by its first parameter sets
    "video": rb"....ftyp|\x1aE\xdf\xa3|RIFF....AVI |FLV\x01|YUV4MPEG2 "
    rb"|\0\0\x01\xba.{8,17}\0\0\x01\xbb|G[\0-\x1f@-_].[\x10-\x3f].{184}G.{187}G|....G@.[\x10-\x3f].{188}G.{191}G"
    rb"|\0\0\0\x01(\x09.\0\0\0\x01)?([\x27\x67][BMXdnz\xf4].{4,80}\0\0\x01[\x28\x68]|\x40\x01\x0c.\xff\xff)",
    "json": rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*[\[{]",  # a bracket, after any byte-order mark
    "csv": rb"\xff\xfe|\xfe\xff|[^\0-\x08\x0e-\x1f]*\Z",  # any other text: UTF-16, or free of control characters
}
MAGIC_LENGTH = 512  # how many bytes are matched
MEDIA_FORMATS = ("picture", "video", "sound")

# The names of what operating systems, file servers and archivers leave in folders.
CLUTTER = re.compile(
    r"\..*|__MACOSX|Icon\r|(eh)?thumbs(_vista)?\.db(:encryptable)?|desktop\.ini|.*:Zone\.Identifier|~\$.*"
    r"|\$RECYCLE\.BIN|System Volume Information|lost\+found|@eaDir",
    re.I | re.S,
)

STANDARD_INPUT = "standard input"
LITERAL = "the literal"


class Opener(NamedTuple):
    """A way to open an INPUT. A file can be opened again and again, and a pipe, which `is_live`, only once."""

    name: str
    open: Callable[[], io.BufferedIOBase]
    is_live: bool = False


class Source(NamedTuple):
    """The bytes of one INPUT: a file that is yet to be read, or data in memory."""

    name: str  # what messages call it; a path, if there is no `data`
    data: bytes | None = None

    @classmethod
    def of(cls, argument: str) -> "Source":
        """The source that a command-line argument stands for. Standard input is read to its end at once."""
        if argument == "-":
            return cls(STANDARD_INPUT, sys.stdin.buffer.read())
        if is_literal(argument):
            return cls(LITERAL, os.fsencode(argument))
        return cls(argument)

    def opened(self) -> IO[bytes]:
        return open(self.name, "rb") if self.data is None else io.BytesIO(self.data)

    def opener(self) -> Opener:
        """A way to read it more than once, for which a named pipe is first read to its end."""
        if self.data is None and os.path.isfile(self.name):
            return Opener(self.name, lambda: open(self.name, "rb"))
        data = self.content()
        return Opener(self.name, lambda: io.BytesIO(data))

    def content(self) -> bytes:
        with self.opened() as file:
            return file.read()

    def loaded(self) -> "Source":
        """The same source, with its data in memory."""
        return Source(self.name, self.content())

    def identified(self) -> tuple[str, "Source"]:
        """Its format, and the source to read from now on.

        A pipe can be read only once, so whatever had to be read to find the format is kept in the new source.
        """
        if kind := format_of(self.name):
            return kind, self
        if self.data is None and os.path.isfile(self.name):
            with self.opened() as file:
                kind = format_of(self.name, file.read(MAGIC_LENGTH))
            if kind:  # it may be long, and is read as it is needed
                return kind, self
        data = self.content()
        if self.name == LITERAL and re.match(rb'\s*"', data):
            return "json", self
        kind = format_of(self.name, data)
        if kind is None and self.name != STANDARD_INPUT:
            raise ArgumentError("its format is unknown; if it holds a tensor's bytes, name it .bin")
        return kind or "bin", Source(self.name, data)


def format_of(name: str, start: bytes | None = None) -> str | None:
    """A file's format, as a key of SUFFIXES: by its name, or else by its first bytes if they are given."""
    suffix = os.path.splitext(name)[1].removeprefix(".").lower()
    for kind, suffixes in SUFFIXES.items():
        if suffix in suffixes:
            return kind
    if start is not None:
        for kind, magic in MAGIC.items():
            if re.match(magic, start[:MAGIC_LENGTH], re.S):
                return kind
    return None


def is_literal(argument: str) -> bool:
    """Whether an argument is itself the data, as JSON or as numbers. A file of that name comes first."""
    looks_like_json = re.match(r'\s*[\[{"]', argument) is not None
    looks_like_data = looks_like_json or is_only_numbers(argument) or number(argument) is not None
    return looks_like_data and not os.path.exists(argument)


def is_collection(text: str) -> bool:
    """Whether an INPUT is a folder or a glob, and so may stand for many files."""
    if os.path.exists(text):
        return os.path.isdir(text)
    has_wildcards = glob.escape(text) != text
    return has_wildcards and not is_literal(text)


def files_in(text: str) -> list[str]:
    """The files of a folder or a glob, sorted, without hidden ones and clutter. Any other INPUT gives just itself."""
    if not is_collection(text):
        return [text]
    pattern = os.path.join(glob.escape(text), "**") if os.path.isdir(text) else text
    named = set(PurePath(text).parts)  # a hidden folder is searched if the user has named it
    paths = []
    for path in sorted(glob.iglob(pattern, recursive=True)):
        found_parts = [part for part in PurePath(path).parts if part not in named]
        if not (os.path.isdir(path) or any(map(CLUTTER.fullmatch, found_parts))):
            paths.append(path)
    if not paths:
        raise ArgumentError(f"there are no files in {text}")
    return paths


def without_clutter(arguments: Sequence[str]) -> list[str]:
    """The INPUTs that a shell has made of a glob, less any clutter, which its * matches if it has no leading dot."""
    names = map(os.path.basename, arguments)
    return [
        path for path, name in zip(arguments, names, strict=True) if name.startswith(".") or not CLUTTER.fullmatch(name)
    ]


@contextmanager
def errors_about(name: str) -> Iterator[None]:
    """Put `name` before the message of any ArgumentError in the block, to say which file it is about."""
    try:
        yield
    except MissingSettingError:  # which is about the model
        raise
    except ArgumentError as error:
        raise ArgumentError(f"{name}: {error}") from None


def find_port(name: str, ports: Sequence[Port]) -> Port | None:
    """The port with this name. Case and surrounding blanks are forgiven, if that leaves just one."""
    for port in ports:
        if name in port.names:
            return port
    folded = name.strip().casefold()
    close = [port for port in ports if folded in map(str.casefold, port.names)]
    return close[0] if len(close) == 1 else None


def describe_inputs(ports: Sequence[Port]) -> str:
    """The end of a message, which lists the model's inputs."""
    listed = ", ".join(map(str, ports)) or "no inputs"
    return f"the model takes {listed}"


def match_keys(keys: Sequence[str], ports: Sequence[Port]) -> dict[Port, str]:
    """For each input that a file's arrays fill, the key of its array.

    Arrays go by their names. A lone one needs none, and those that `np.savez` numbered go in order.
    """
    by_name = {}
    for key in keys:
        if port := find_port(key, ports):
            by_name[port] = key
    if by_name:
        return by_name
    are_numbered = keys == [f"arr_{i}" for i in range(len(keys))]
    if 0 < len(keys) <= len(ports) and (len(keys) == 1 or are_numbered):
        return dict(zip(ports, keys, strict=False))
    raise ArgumentError(f"it holds {keys or 'no arrays'}, but {describe_inputs(ports)}")


def from_bytes(data: bytes, port: Port) -> Numbers:
    """Raw bytes as little-endian values of the input's own type, for one sample or several.

    Several samples lengthen the input's last free axis, or else its batch axis of 1, or else lie along a new axis.
    """
    if port.dtype == object:
        return Numbers(np.array(data, object))
    sample_bytes = prod(port.shape) * port.dtype.itemsize
    if not data or not sample_bytes or len(data) % sample_bytes:
        raise ArgumentError(f"it has {len(data):,} bytes, but input {port} takes {sample_bytes:,}")

    shape = list(port.shape)
    if len(data) > sample_bytes:
        free_axes = [axis for axis, size in enumerate(port.pattern) if size == -1]
        if free_axes:
            shape[free_axes[-1]] = -1
        elif shape[:1] == [1]:
            shape[0] = -1
        else:
            shape.insert(0, -1)
    values = np.frombuffer(data, port.dtype.newbyteorder("<"))
    return Numbers(values.reshape(shape))
