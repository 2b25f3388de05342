"""Writing a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Give the path of a draft, which takes the place of `path` only if the block ends well.

    The draft lies beside `path` and has its suffix. If a crash leaves one behind, whatever sweeps such files finds it.
    """
    draft = path.with_name(f".flatlite-{os.urandom(8).hex()}.partial{path.suffix}")
    try:
        yield draft
        draft.replace(path)
    finally:
        if os.path.exists(draft):
            draft.unlink()
