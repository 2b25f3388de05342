"""The annotated video of `--stream --draw OUT.mp4`."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

from flatlite.base.files import atomic_output
from flatlite.data.frames import Moment
from flatlite.data.video import DEFAULT_FRAME_RATE
from flatlite.data.video_writing import VideoWriter
from flatlite.tools.stopping import place_for_unfinished, report_kept


class Film:
    """Puts the drawn pictures of a stream into a video, each at its own time. The files of a folder follow in turn."""

    def __init__(self, writer: VideoWriter) -> None:
        self._writer = writer
        self._file_start = 0.0  # when the current input file began
        self._end = 0.0  # of the last frame
        self.frame_count = 0

    def add(self, picture_file: bytes, moment: Moment | None) -> None:
        """Add a frame. One that has no times is shown for a frame of the default rate."""
        if moment and moment.seconds:
            if moment.number == 0:
                self._file_start = self._end
            start, end = (self._file_start + time for time in moment.seconds)
        else:
            start, end = self._end, self._end + 1 / DEFAULT_FRAME_RATE
        self._writer.write(Image.open(io.BytesIO(picture_file)), start, end)
        self._end = end
        self.frame_count += 1


@contextmanager
def open_film(path: str) -> Iterator[Film]:
    """A film that is saved when the block ends. If that is early, the frames so far are kept as finished rows are."""
    with atomic_output(path, binary=True) as file:
        writer = VideoWriter(file)
        film = Film(writer)
        try:
            yield film
        except BaseException as cause:
            writer.close()
            if film.frame_count:
                file.close()
                place = place_for_unfinished(path, cause, is_live=True)
                os.replace(file.name, os.path.realpath(place))
                report_kept(path, place)
            raise
        writer.close()
