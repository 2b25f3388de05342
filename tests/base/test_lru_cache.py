import weakref

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from flatlite.base.lru_cache import ByteBudget, LruCache

BOUND = 100


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 7), st.none() | st.integers(1, 120)), min_size=40))
def test_two_caches_keep_what_one_list_in_order_of_use_would(operations):
    budget = ByteBudget(BOUND)
    caches, kept, newest = [LruCache(budget), LruCache(budget)], {}, [[], []]
    for number, key, size in operations:
        if size is None:
            is_expected = (number, key) in kept or key in newest[number][-2:]
            assert (caches[number].get(key) is not None) == is_expected
            if (number, key) in kept:
                kept[number, key] = kept.pop((number, key))
            continue
        caches[number].put(key, "value", size)
        newest[number] = [*(other for other in newest[number] if other != key), key]
        kept.pop((number, key), None)
        kept[number, key] = size
        while sum(kept.values()) > BOUND:
            del kept[next(iter(kept))]


def test_a_cache_that_is_dropped_frees_its_values_at_once():
    budget = ByteBudget(BOUND)
    cache = LruCache(budget)
    cache.put("key", np.zeros(1), 10)
    value = weakref.ref(cache.get("key"))
    del cache
    assert value() is None
    LruCache(budget).put("key", "another", BOUND)  # which evicts the entry that has no cache


def test_clearing_a_cache_gives_its_bytes_back():
    budget = ByteBudget(BOUND)
    first, second = LruCache(budget), LruCache(budget)
    for key in range(5):
        second.put(key, "value", 10)
    first.put("large", "value", 50)
    first.clear()
    second.put(5, "value", 50)
    assert (first.get("large"), second.get(0)) == (None, "value")
