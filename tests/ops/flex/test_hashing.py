import numpy as np
import pytest

from tests.support.tensorflow_oracle import assert_matches_tensorflow, noise, strings

LENGTHS = *range(10), 15, 16, 17, 32, 33, 64, 65, 128, 129, 300
KEYS = strings(*(noise(n, low=0, high=256, dtype=np.uint8, seed=s).tobytes() for n in LENGTHS for s in (0, 1)))
FARMHASH = np.array(b"farmhash64", object)


@pytest.mark.parametrize("x", [KEYS.reshape(-1, 2), KEYS[:0], KEYS[9, ...]])
@pytest.mark.parametrize("buckets", [1000, 2**63 - 1])
def test_buckets(x, buckets):
    assert_matches_tensorflow("StringToHashBucketFast", x, num_buckets=buckets)
    assert_matches_tensorflow("StringToHashBucket", x, num_buckets=buckets)
    assert_matches_tensorflow("StringToHashBucketStrong", x, num_buckets=buckets, key=[133, -137])


def test_a_key_has_two_words():
    assert not assert_matches_tensorflow("StringToHashBucketStrong", KEYS, num_buckets=3, key=[1])


@pytest.mark.parametrize(
    "x", [KEYS, KEYS[:, None], KEYS.reshape(4, 5, 2), KEYS[:0], noise(2, 3, 4), np.int8([1, 2]), noise(2, 0), noise()]
)
def test_fingerprints(x):
    assert_matches_tensorflow("Fingerprint", x, FARMHASH)


SPARSE = (
    [np.int64([[0, 0], [0, 1], [2, 0]]), np.int64([[0, 0], [0, 2], [1, 0], [2, 1]])],
    [strings("a", b"\xff", ""), np.int64([1, -2, 3, 2**40])],
    [np.int64([3, 2]), np.int64([3, 3])],
)
DENSE = [strings(*"uvwxyz").reshape(3, 2), np.int64([[7], [8], [-9]])]


@pytest.mark.parametrize(
    "features",
    [(*SPARSE, DENSE), (*SPARSE, []), ([], [], [], DENSE), ([], [], [], [DENSE[0][:0]]), (*SPARSE, [DENSE[0][1:]])],
)
def test_crosses(features):
    for buckets in 0, 100:
        options = {"num_buckets": buckets, "hash_key": 0xDECAFCAFFE, "out_type": "int64", "internal_type": "int64"}
        assert_matches_tensorflow("SparseCross", *features, hashed_output=True, **options)
    options["out_type"] = "string"
    assert_matches_tensorflow("SparseCross", *features, hashed_output=False, **options)
    assert_matches_tensorflow("SparseCrossV2", *features, np.array(b"+", object))
