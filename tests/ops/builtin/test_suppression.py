import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import flatlite
from flatlite.base.errors import OpError
from flatlite.schema import ModelBuilder
from tests.support.operands import RNGS
from tests.support.oracle import assert_matches_litert, run


def suppression(count, max_boxes, *thresholds):
    b = ModelBuilder()
    inputs = [b.input("boxes", (count, 4)), b.input("scores", (count,)), np.int32(max_boxes), *np.float32(thresholds)]
    is_soft = len(thresholds) == 3
    outputs = [b.tensor((), dtype) for dtype in (np.int32, *[np.float32] * is_soft, np.int32)]
    b.output(*b.op(f"NON_MAX_SUPPRESSION_V{4 + is_soft}", inputs, outputs))
    return b


@given(RNGS, st.sampled_from([(), (0,), (0.5,)]), st.booleans())
def test_suppression(rng, sigma, has_ties):
    count = int(rng.integers(1, 60))
    boxes, scores = rng.random((count, 4), np.float32), rng.random(count, np.float32)
    if has_ties:
        boxes, scores = np.round(boxes * 16) / 16, np.round(scores * 8) / 8
        boxes[:, 2:] += (boxes[:, 2:] == boxes[:, :2]) / np.float32(16)  # LiteRT keeps picking a box of no area
    builder = suppression(count, rng.integers(1, 30), rng.choice([0.1, 0.5, 1]), rng.choice([-1, 0.25]), *sigma)
    assert_matches_litert(builder, [boxes, scores])


@pytest.mark.parametrize("sigma", [(), (0.5,)])
def test_a_box_of_no_area_is_picked_once(sigma):
    boxes, scores = np.float32([[0, 0, 0, 1], [0, 0, 1, 1], [2, 2, 3, 3]]), np.float32([0.9, 0.8, 0.7])
    rows, *_, count = run(flatlite, suppression(3, 3, 0.5, 0, *sigma).build(), [boxes, scores])
    assert (rows.tolist(), count) == ([0, 1, 2], 3)


@pytest.mark.parametrize(("max_boxes", "sigma", "problem"), [(-1, 0, "output size is -1"), (1, -1, "sigma is -1")])
def test_negative_settings_are_refused(max_boxes, sigma, problem):
    with pytest.raises(OpError, match=problem):
        run(flatlite, suppression(1, max_boxes, 0.5, 0, sigma).build(), [np.ones((1, 4), np.float32), np.float32([1])])
