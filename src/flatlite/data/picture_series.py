"""Splitting pictures that follow one another in a pipe or a file, as from a camera or from `ffmpeg -f image2pipe`.

A picture's end is found from its structure, without decoding it, and without waiting for the next one to start.
A picture that is cut short is passed on as it is, and its decoder refuses it.
"""

import re
import struct
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from PIL import Image

from flatlite.base.errors import ArgumentError
from flatlite.data.buffering import Lookahead

JPEG_START = b"\xff\xd8\xff"
PNG_START = b"\x89PNG\r\n\x1a\n"
PNM_START = rb"P[56]\s"
SERIES_START = re.compile(b"|".join([JPEG_START, PNG_START, PNM_START, rb"\s*--"]))  # the last is multipart HTTP

# How a later picture starts, in enough detail that other data does not match by chance.
NEXT_JPEG = JPEG_START + rb"([\xe0-\xef]..[A-Za-z]{3}|[\xdb\xc0\xc4\xdd\xfe][\0-\2])"
NEXT_PNM = PNM_START + rb"(\d{1,5}\s\d{1,5}\s\d|#[ -~]{8})"
NEXT_PICTURE = re.compile(b"|".join([NEXT_JPEG, PNG_START, NEXT_PNM]), re.S)
NEXT_PICTURE_LENGTH = 16  # at most
FILLER = re.compile(rb"[\0\xff\s -~]*")  # a camera's padding, or the headers of multipart HTTP

JPEG_MARKER = re.compile(rb"\xff[^\0\1\xd0-\xd7\xff]")  # but for those that lie within a scan
JPEG_SOI, JPEG_EOI, JPEG_APP1, JPEG_APP2 = 0xD8, 0xD9, 0xE1, 0xE2
JPEG_FRAME_HEADERS = (0xC0, 0xC1, 0xC2)  # baseline, extended and progressive
MP_ENTRIES_TAG = 0xB002

PNM_GAP = rb"(?:\s|#[^\r\n]*[\r\n])+"
PNM_HEADER = re.compile(rb"P([56])" + (PNM_GAP + rb"(\d{1,9})") * 3 + rb"\s")
MAX_PNM_HEADER = 2**16


class Extent(NamedTuple):
    """How long a picture is, and what its file may hold after it."""

    length: int
    pixels: int = 0  # of a JPEG
    is_photograph: bool = False  # it has EXIF or XMP, and phones add data of their own to such files
    has_attachments: bool = False  # further pictures that are part of it: a preview, a depth map, or a gain map
    attachment_offsets: tuple[int, ...] = ()


def starts_series(stream: Lookahead) -> bool:
    """Whether a stream starts with a still picture in a format that `split_pictures` knows."""
    start = stream.peek(0, len(PNG_START))
    if start == PNG_START:
        return not any(kind == b"acTL" for kind, _ in _png_chunks(stream, last=b"IDAT"))
    return bool(SERIES_START.match(start))


def split_pictures(stream: Lookahead, is_picture_file: bool) -> Iterator[bytes]:
    """The bytes of each picture. In a file that is named as a picture, a trailer or an attachment ends the series."""
    if stream.peek(0, 8).lstrip().startswith(b"--"):
        _skip_to_picture(stream)
    attachments: set[int] = set()
    count = 0
    while stream.data:
        start = stream.position
        extent = _extent(stream)
        data = stream.take(extent.length)
        is_attachment = start in attachments
        if not is_attachment:
            attachments = {start + offset for offset in extent.attachment_offsets}
            count += 1
            yield data

        skipped_data = _skip_to_picture(stream)
        if is_picture_file and count == 1 and (skipped_data or extent.has_attachments or _is_preview(stream, extent)):
            return
        is_only_picture = count == 1 and not stream.data
        if skipped_data and not (extent.is_photograph or attachments or is_only_picture):
            raise ArgumentError("the stream is damaged: what comes next is not a picture")


def _is_preview(stream: Lookahead, previous: Extent) -> bool:
    """Whether the stream goes on with a photograph's preview: a smaller JPEG with no EXIF, as older cameras append."""
    if not (previous.is_photograph and stream.data.startswith(JPEG_START)):
        return False
    following = _jpeg_extent(stream)
    return not following.is_photograph and following.pixels < previous.pixels


def _skip_to_picture(stream: Lookahead) -> bool:
    """Drop all that lies before the next picture. Returns whether that was more than filler."""
    dropped_data = False
    while not (match := NEXT_PICTURE.search(stream.data)):
        surplus = max(0, len(stream.data) - NEXT_PICTURE_LENGTH)
        dropped_data |= not FILLER.fullmatch(stream.take(surplus))
        if not stream.read_more():
            rest = stream.take(len(stream.data))
            if not dropped_data and rest.startswith((JPEG_START[:2], PNG_START[:2])):
                raise ArgumentError("the stream is cut short, within the start of a picture")
            return dropped_data or not FILLER.fullmatch(rest)
    return not FILLER.fullmatch(stream.take(match.start())) or dropped_data


def _extent(stream: Lookahead) -> Extent:
    """The extent of the picture that the stream starts with."""
    if stream.data.startswith(JPEG_START):
        return _jpeg_extent(stream)
    if stream.data.startswith(PNG_START):
        return Extent(max((end for _, end in _png_chunks(stream, last=b"IEND")), default=len(stream.data)))
    return Extent(_pnm_length(stream))


def _jpeg_extent(stream: Lookahead) -> Extent:
    """Walk a JPEG's segments. A search for its end marker would stop at that of the thumbnail in its EXIF."""
    extent = Extent(0)
    position = 2
    while (found := stream.search(JPEG_MARKER, position, length=2)) is not None:
        marker = stream.data[found + 1]
        if marker == JPEG_EOI:
            return extent._replace(length=found + 2)
        if marker == JPEG_SOI:  # the next picture has interrupted this one
            return extent._replace(length=found)
        length = int.from_bytes(stream.peek(found + 2, 2))
        content = stream.peek(found + 4, max(0, length - 2))
        if marker in JPEG_FRAME_HEADERS:
            extent = extent._replace(pixels=int.from_bytes(content[1:3]) * int.from_bytes(content[3:5]))
        elif marker == JPEG_APP1:
            lists_attachments = b"Container:Directory" in content  # in the XMP of an Android phone
            extent = extent._replace(is_photograph=True, has_attachments=extent.has_attachments or lists_attachments)
        elif marker == JPEG_APP2 and content.startswith(b"MPF\0"):
            offsets = tuple(found + 8 + offset for offset in _mpo_offsets(content[4:]))
            extent = extent._replace(has_attachments=True, attachment_offsets=offsets)
        position = found + 2 + length
    return extent._replace(length=len(stream.data))


def _mpo_offsets(index: bytes) -> list[int]:
    """Where the further pictures of an MPO file start, counted from its index, which is laid out as EXIF is."""
    byte_order = ">" if index.startswith(b"MM") else "<"
    tags = Image.Exif()
    try:
        with warnings.catch_warnings(action="ignore"):
            tags.load(index)
            entries = struct.iter_unpack(f"{byte_order}8xI4x", tags[MP_ENTRIES_TAG])
            return [offset for (offset,) in entries if offset]
    except Exception:  # faulty metadata is no reason to refuse a picture
        return []


def _png_chunks(stream: Lookahead, last: bytes) -> Iterator[tuple[bytes, int]]:
    """The type and the end of each chunk of a PNG, up to the first of the type `last`."""
    position = len(PNG_START)
    while len(header := stream.peek(position, 8)) == 8:
        length, kind = struct.unpack(">I4s", header)
        position += len(header) + length + 4  # a checksum follows the data
        yield kind, position
        if kind == last or not kind.isalpha():
            return


def _pnm_length(stream: Lookahead) -> int:
    """The length of a binary PGM or PPM picture."""
    while not (header := PNM_HEADER.match(stream.data)):
        if len(stream.data) > MAX_PNM_HEADER or not stream.read_more():
            raise ArgumentError("the picture cannot be decoded: its header is damaged")
    kind, width, height, white = map(int, header.groups())
    channels = 3 if kind == 6 else 1
    sample_bytes = 2 if white > 255 else 1
    return header.end() + width * height * channels * sample_bytes
