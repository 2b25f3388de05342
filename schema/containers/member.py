"""The interface of a kind of container: its module has a function `members(data, limits)` that gives `Member`s."""

from collections.abc import Callable

HEAD_BYTES = 512  # so much of a file's start is used to tell its kind
MAX_MEMBERS = 10_000

# One thing in a container: its name, its first bytes, and a function that reads it all. So a model can be recognised
# without unpacking the others.
Member = tuple[str, bytes, Callable[[], memoryview]]
