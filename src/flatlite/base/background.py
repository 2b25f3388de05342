"""Running one function on a thread. `concurrent.futures` would do, but it is slow to import."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


@contextmanager
def in_background(work: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Start `work` on a thread, and give a function that waits for its result, or does the work if none can start.

    The block does not end before the thread does.
    """
    results: list[T] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)

    def await_result() -> T:
        thread.join()
        if errors:
            raise errors[0]
        return results[0]

    thread = threading.Thread(target=run, name="flatlite")
    try:
        thread.start()
    except RuntimeError:
        has_started = False
    else:
        has_started = True
    try:
        yield await_result if has_started else work
    finally:
        if has_started:
            thread.join()
