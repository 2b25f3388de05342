"""Handing a pipe to a decoder that reads its descriptor, as the data arrives."""

import io
import os
import shutil
import threading
import warnings
from contextlib import suppress
from typing import IO


def relayed(pipe: io.BufferedReader) -> IO[bytes]:
    """A new pipe with all of `pipe`'s data, including the bytes that peeking has moved into its buffer.

    A decoder that reads the descriptor itself would miss those. A thread copies the data as it arrives. With no thread
    to spare, the pipe is read to its end first.
    """
    read_end, write_end = os.pipe()
    buffered = pipe.read1()
    rest = os.dup(pipe.fileno())

    def relay() -> None:
        with suppress(OSError), open(rest, "rb", buffering=0) as source, open(write_end, "wb", buffering=0) as sink:
            sink.write(buffered)
            shutil.copyfileobj(source, sink)

    try:
        threading.Thread(target=relay, daemon=True).start()
    except RuntimeError:
        for descriptor in read_end, write_end, rest:
            os.close(descriptor)
        warnings.warn("no thread can start, so the sound is read to its end first", RuntimeWarning, stacklevel=1)
        return io.BytesIO(buffered + pipe.read())
    return open(read_end, "rb", buffering=0)
