import numpy as np
import pytest

from tests.support.tensorflow_graphs import Steps
from tests.support.tensorflow_oracle import strings

WORDS, OTHERS = strings("a", b"\xff\0", "c"), strings("c", "?", "a", "d").reshape(2, 2)
NUMBERS = np.int64([5, -1, 2**40])


def types(keys, values):
    key, value = ("string" if x.dtype == object else x.dtype.name for x in (keys, values))
    return {"key_dtype": key, "value_dtype": value, "shared_name": "table"}


@pytest.fixture
def tf():
    return Steps()


@pytest.mark.parametrize("fill", ["LookupTableImportV2", "InitializeTableV2"])
@pytest.mark.parametrize(
    ("keys", "values", "sought"),
    [
        (WORDS, np.float32([0.1, 2, 3]), OTHERS),
        (WORDS, np.array([False, True, True]), WORDS[:0]),
        (NUMBERS, NUMBERS + 1, NUMBERS[2, ...]),
        (np.int32([1, 2, 1]), WORDS[[1, 0, 1]], np.int32([1, 3])),
    ],
)
def test_static_tables(tf, fill, keys, values, sought):
    table = tf.HashTableV2(**types(keys, values))
    getattr(tf, fill)(table, keys, values)
    tf.check(tf.LookupTableFindV2(table, sought, values[0, ...]), tf.LookupTableSizeV2(table))


def test_a_table_is_known_by_its_name(tf):
    for name, values in ("first", NUMBERS), ("second", -NUMBERS):
        tf.LookupTableImportV2(tf.HashTableV2(**types(WORDS, NUMBERS) | {"shared_name": name}), WORDS, values)
    table = tf.HashTableV2(**types(WORDS, NUMBERS) | {"shared_name": "first"})
    tf.check(tf.LookupTableFindV2(table, OTHERS, np.int64(0)))


def test_a_static_table_must_be_filled(tf):
    found = tf.LookupTableFindV2(tf.HashTableV2(**types(WORDS, NUMBERS)), WORDS, np.int64(0))
    tf.check(found, refusal="before it is filled")


@pytest.mark.parametrize(("keys", "refusal"), [(WORDS[[0, 1, 0]], "two different values"), (WORDS[:2], "shape")])
def test_bad_entries_are_refused(tf, keys, refusal):
    table = tf.HashTableV2(**types(WORDS, NUMBERS))
    tf.LookupTableImportV2(table, keys, NUMBERS)
    tf.check(tf.LookupTableSizeV2(table), refusal=refusal)


@pytest.mark.parametrize("values", [NUMBERS, np.arange(6, dtype=np.float32).reshape(3, 2)])
def test_mutable_tables(tf, values):
    if values.ndim == 1:
        table = tf.MutableHashTableV2(**types(WORDS, values))
    else:
        table = tf.MutableHashTableOfTensorsV2(**types(WORDS, values), value_shape=[2])
    tf.LookupTableImportV2(table, WORDS[:2], values[:2])
    before = tf.LookupTableFindV2(table, OTHERS, -values[0, ...])
    tf.LookupTableInsertV2(table, WORDS[[2, 0, 2]], values)
    after = tf.LookupTableFindV2(table, OTHERS, -values[np.int32([[0, 1], [2, 0]])])
    tf.LookupTableRemoveV2(table, OTHERS[:, 0])
    left = tf.LookupTableExportV2(table, Tkeys="string", Tvalues=values.dtype.name)
    tf.check(before, after, left, left.second, tf.LookupTableSizeV2(table))


@pytest.mark.parametrize("keys", [NUMBERS, np.int64([[1, 2], [2, 1], [0, 1]])])
@pytest.mark.parametrize("refusal", [None, "empty_key"])
def test_dense_tables(tf, keys, refusal):
    empty, values = np.zeros_like(keys[0]), np.float32([[1, 2], [3, 4], [5, 6]])
    table = tf.MutableDenseHashTableV2(empty, empty + 9, value_dtype="float32", value_shape=[2], shared_name="table")
    tf.LookupTableInsertV2(table, keys, values)
    tf.LookupTableRemoveV2(table, keys[1:2])
    found = tf.LookupTableFindV2(table, keys * (not refusal), np.float32([-1, -2]))
    tf.check(found, tf.LookupTableSizeV2(table), refusal=refusal)
