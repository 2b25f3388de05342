import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from hypothesis import given
from hypothesis import strategies as st

import flatlite
from flatlite.base.errors import OpError
from flatlite.schema import ModelBuilder
from tests.support.operands import RNGS
from tests.support.oracle import assert_same, random_array, run

OPTIONS = {
    "max_detections": 8,
    "max_classes_per_detection": 1,
    "nms_score_threshold": 0.3,
    "nms_iou_threshold": 0.4,
    "y_scale": 10.0,
    "x_scale": 9.0,
    "h_scale": 5.0,
    "w_scale": 4.0,
}


def detector(rng, quantized, background=1, **options):
    b, count, classes = ModelBuilder(), int(rng.integers(1, 50)), int(rng.integers(3, 40))
    shapes = (1, count, int(rng.choice([4, 6]))), (1, count, classes + background), (count, 4)
    if quantized:
        values = [random_array(rng, shape, np.uint8) for shape in shapes]
        codings = {"scale": 0.03, "zero_point": 120}, {"scale": 1 / 256}, {"scale": 1 / 256}
    else:
        values, codings = [rng.random(shape, np.float32) for shape in shapes], [{}] * 3
    inputs = [b.input(f"x{n}", values[n].shape, values[n].dtype, **codings[n]) for n in range(3)]
    options = {**OPTIONS, "num_classes": classes, **options}
    b.output(*b.custom("TFLite_Detection_PostProcess", inputs, [b.tensor() for _ in range(4)], **options))
    return b.build(), values


@given(RNGS, st.booleans(), st.integers(0, 1), st.integers(1, 4))
def test_each_class_on_its_own(rng, quantized, background, per_class):
    model, inputs = detector(rng, quantized, background, use_regular_nms=True, detections_per_class=per_class)
    assert_same(run(flatlite, model, inputs), run(litert, model, inputs))


@given(RNGS, st.sampled_from([(True, 1), (False, 1), (False, 3)]), st.integers(0, 1))
def test_each_box_by_its_best_classes(rng, kind, background):
    """LiteRT leaves stale memory after the last detection."""
    quantized, per_box = kind
    model, inputs = detector(rng, quantized, background, max_classes_per_detection=per_box)
    *want, count = run(litert, model, inputs)
    for result in want:
        result[:, int(count[0]) * per_box :] = 0
    assert_same(run(flatlite, model, inputs), [*want, count])


@pytest.mark.parametrize(
    ("options", "problem"),
    [({"num_classes": 99}, "its scores"), ({"nms_iou_threshold": 0.0}, "iou"), ({"max_detections": -1}, "0 or more")],
)
def test_options_that_do_not_fit_are_refused(options, problem):
    with pytest.raises(OpError, match=problem):
        run(flatlite, *detector(np.random.default_rng(0), False, **options))
