"""The pages of a TIFF file, each decoded in a time that does not depend on how many there are."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count
from typing import IO

from PIL.TiffImagePlugin import TiffImageFile

from flatlite.data.pictures import Picture, decoding, picture_of

SUBFILE_TYPE = 254  # a tag
NOT_A_PAGE = 0b101  # its bits for a smaller copy of a page, and for a mask
BIG_TIFF = 43  # the version that has offsets of 64 bits


def tiff_pages(image: TiffImageFile, file: IO[bytes]) -> Iterator[Picture]:
    """Each page of `image`, which was opened from `file`, but for thumbnails and masks.

    Pillow opens libtiff anew for each compressed page, and libtiff then walks the list of all pages unless it is asked
    for the first. So such a file is copied, and the copy's header is pointed at each page in turn.
    """
    with ExitStack() as stack:
        copy = None
        if image.is_animated and image.info["compression"] != "raw":
            copy = stack.enter_context(tempfile.TemporaryFile())
            file.seek(0)
            shutil.copyfileobj(file, copy)
            copy.seek(0)
            image = TiffImageFile(copy)
        for index in count():
            with decoding():
                try:
                    image.seek(index)
                except EOFError:
                    return
                if index and image.tag_v2.get(SUBFILE_TYPE, 0) & NOT_A_PAGE:
                    continue
                if copy:
                    _set_first_page(copy, image.tag_v2.offset)
            yield picture_of(image)


def _set_first_page(file: IO[bytes], offset: int) -> None:
    """Make a TIFF's header say that the page at `offset` is the first."""
    file.seek(0)
    header = file.read(4)
    size = 8 if BIG_TIFF in header[2:] else 4  # of the header's pointer, which also lies at that offset
    file.seek(size)
    file.write(offset.to_bytes(size, "little" if header.startswith(b"II") else "big"))
    file.flush()
