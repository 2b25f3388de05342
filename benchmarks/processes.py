"""Running work in a fresh process, so that its threads, caches and memory are its own."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, Self

ROOT = Path(__file__).resolve().parent.parent


def in_fresh_process(function: Callable[..., Any], *arguments: object) -> Any:
    """Call a function in a new Python process, and return its result."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


class MeasuredProcess:
    """A Python program whose memory is read from outside, so that it imports nothing for the purpose. Needs Linux.

    The program does its work, prints a line, and then reads its standard input, which is closed when the `with`
    block ends. It starts in the repository's root, with `cache` as flatlite's compile cache.
    """

    def __init__(self, *arguments: object, cache: str) -> None:
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=ROOT,
            env={**os.environ, "FLATLITE_CACHE_DIR": cache},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.communicate()
        with self._log:
            if self._process.returncode:
                self._log.seek(0)
                sys.exit(f"A measured process ended with code {self._process.returncode}:\n{self._log.read()}")

    def wait_for_work(self) -> None:
        """Wait until the program has done its work."""
        if not self._process.stdout.readline():
            raise RuntimeError("the program ended before it had done its work")

    def peak_megabytes(self) -> float:
        """The most memory that has been resident."""
        return self._megabytes("status", "VmHWM:")

    def proportional_megabytes(self) -> float:
        """The proportional set size (PSS), in which a page that N processes share counts as 1/N for each."""
        return self._megabytes("smaps_rollup", "Pss:")

    def _megabytes(self, file: str, field: str) -> float:
        return proc_megabytes(f"/proc/{self._process.pid}/{file}", field)


def proc_megabytes(path: str, field: str) -> float:
    """A field of one of Linux's files about a process, which count in KiB."""
    words = Path(path).read_text().split()
    return int(words[words.index(field) + 1]) / 1024
