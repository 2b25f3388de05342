"""What the module for a kind of container gives, from its function `members(data, limits)`."""

from collections.abc import Callable

HEAD_BYTES = 512
MAX_MEMBERS = 10_000
Member = tuple[str, bytes, Callable[[], memoryview]]  # its name, its first bytes, and a reader of it all
