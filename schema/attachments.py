"""The zip of labels and other files that may follow a model."""

import io
import zipfile

from flatlite.base.limits import Limits
from flatlite.schema.containers.zips import inflated, reading_zip
from flatlite.schema.model import Model


def read_attachments(model: Model, limits: Limits) -> list[tuple[zipfile.ZipInfo, bytes]] | None:
    """Unpack the files that are attached to a model: each entry with its content, or None if there is no zip."""
    tail = io.BytesIO(model.tail or b"")
    with reading_zip("the zip attached to the model"):
        if not zipfile.is_zipfile(tail):
            return None
        with zipfile.ZipFile(tail) as archive:
            entries = archive.infolist()
            size = sum(max(entry.file_size, entry.compress_size) for entry in entries)
            limits.check("metadata_bytes", size, "unpacking the model's attached files")
            return [(entry, inflated(archive, entry, entry.file_size + 1)) for entry in entries]


def append_attachments(file: io.BytesIO, model: Model, limits: Limits) -> None:
    """Write the model's attached files, if it has any, as a zip at the end of `file`.

    A zip's offsets count from the start of the file, so it is written anew rather than copied.
    """
    entries = read_attachments(model, limits)
    if entries is not None:
        file.seek(0, io.SEEK_END)
        with zipfile.ZipFile(file, "w") as archive:
            for entry, content in entries:
                archive.writestr(entry, content)
