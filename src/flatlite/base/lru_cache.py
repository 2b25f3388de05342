"""An LRU cache that is bounded in bytes, and shares its bound with other caches.

A model has many caches: a session has one for its programs, and each of those may have more, for its dynamic shapes
and its called subgraphs. Bounds of their own would multiply. So each cache holds its values, while one `ByteBudget`
orders the entries of them all and evicts the least recently used. The budget refers to the caches weakly, so a cache
that is dropped frees its values at once.
"""

import weakref
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

V = TypeVar("V")
Account = tuple["weakref.ref[LruCache[Any]]", Hashable]  # a cache, and a key in it

PINNED_ENTRIES = 2  # of each cache, however large: otherwise two that alternate would each be rebuilt every time


class ByteBudget:
    """The order of use and the sizes of the entries of several caches. Each operation takes amortised constant time."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._sizes = OrderedDict[Account, int]()  # the least recently used comes first
        self._total = 0

    def charge(self, account: Account, size: int) -> None:
        """Count an entry as the most recently used, and evict others until all fit."""
        self.refund(account)
        self._sizes[account] = size
        self._total += size
        while self._total > self.max_bytes and self._sizes:
            (owner, key), freed = self._sizes.popitem(last=False)
            self._total -= freed
            if cache := owner():
                cache.evict(key)

    def refund(self, account: Account) -> None:
        self._total -= self._sizes.pop(account, 0)

    def touch(self, account: Account) -> None:
        if account in self._sizes:
            self._sizes.move_to_end(account)


class LruCache(Generic[V]):
    """A mapping whose entries are evicted when its budget runs out, except for the two that were put in last."""

    def __init__(self, budget: ByteBudget) -> None:
        self._budget = budget
        self._owner = weakref.ref(self)
        self._values: dict[Hashable, V] = {}
        self._pinned: dict[Hashable, V] = {}

    def get(self, key: Hashable) -> V | None:
        value = self._values.get(key)
        if value is None:
            return self._pinned.get(key)
        self._budget.touch((self._owner, key))
        return value

    def put(self, key: Hashable, value: V, size: int) -> None:
        """`size` is the number of bytes that evicting it would free."""
        others = [entry for entry in self._pinned.items() if entry[0] != key]
        newest = [*others, (key, value)][-PINNED_ENTRIES:]
        self._pinned = dict(newest)
        self._values[key] = value
        self._budget.charge((self._owner, key), size)

    def evict(self, key: Hashable) -> None:
        self._values.pop(key, None)

    def clear(self) -> None:
        for key in self._values:
            self._budget.refund((self._owner, key))
        self._values = {}
        self._pinned = {}
