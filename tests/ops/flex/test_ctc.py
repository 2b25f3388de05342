import numpy as np
import pytest

from tests.support.tensorflow_oracle import assert_matches_tensorflow, noise

SCORES = noise(12, 4, 5, low=-3, high=3) + noise(12, 4, 5, seed=1) / 301  # so that no two paths tie
LENGTHS = np.int32([12, 7, 3, 12])


@pytest.mark.parametrize("options", [{}, {"merge_repeated": True}, {"blank_index": 0}, {"blank_index": 5}])
def test_greedy(options):
    assert_matches_tensorflow("CTCGreedyDecoder", SCORES, np.int32([12, 7, 0, 1]), **options)


@pytest.mark.parametrize("merges", [True, False])
@pytest.mark.parametrize(("width", "paths"), [(1, 1), (2, 2), (5, 3), (30, 4), (2, 3)])
def test_beam_search(width, paths, merges):
    options = {"beam_width": width, "top_paths": paths, "merge_repeated": merges}
    assert_matches_tensorflow("CTCBeamSearchDecoder", SCORES, LENGTHS, **options)


@pytest.mark.parametrize(
    ("scores", "lengths"),
    [
        (SCORES.astype(np.float64), [0, 1, 2, 3]),
        (SCORES[..., :1], LENGTHS),
        (SCORES, [13, 1, 1, 1]),
        (SCORES, [1, 1]),
        (SCORES[:0], [0, 0, 0, 0]),
    ],
)
def test_odd_sequences(scores, lengths):
    assert_matches_tensorflow("CTCGreedyDecoder", scores, np.int32(lengths))
    assert_matches_tensorflow("CTCBeamSearchDecoder", scores, np.int32(lengths), beam_width=3, top_paths=1)
