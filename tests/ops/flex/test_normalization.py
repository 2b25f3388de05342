import numpy as np
import pytest

from tests.support.tensorflow_oracle import assert_matches_tensorflow, noise

SHAPES = {"NHWC": (2, 2, 2, 3), "NCHW": (2, 3, 1, 2), "NDHWC": (1, 2, 2, 2, 3), "NCDHW": (2, 3, 2, 1, 2)}
SCALE, OFFSET, MEAN, VARIANCE = noise(3), noise(3, seed=1), noise(3, seed=2), noise(3, low=0.5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8, np.complex64])
@pytest.mark.parametrize(("data_format", "shape"), [("NHWC", (2, 3)), ("NCHW", (2, 3, 2))])
def test_bias(data_format, shape, dtype):
    x = noise(*shape, dtype=dtype)
    backends = assert_matches_tensorflow("BiasAdd", x, noise(3, dtype=dtype), data_format=data_format)
    assert dtype != np.float32 or backends == ["native"]
    assert_matches_tensorflow("BiasAddGrad", x, data_format=data_format)


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize("data_format", SHAPES)
def test_batch_norm(data_format, is_training):
    x, options = noise(*SHAPES[data_format]), {"data_format": data_format, "is_training": is_training, "epsilon": 0.01}
    checked = range(5 if is_training else 3)  # TensorFlow leaves its scratch outputs unwritten
    found = assert_matches_tensorflow(
        "FusedBatchNormV3", x, SCALE, OFFSET, MEAN, VARIANCE, exponential_avg_factor=0.25, checked=checked, **options
    )
    assert found == ["native"]
    if is_training or data_format.endswith("C"):  # TensorFlow lacks the others on a CPU
        inputs = noise(*x.shape, seed=1), x, SCALE, MEAN, VARIANCE, noise()
        assert assert_matches_tensorflow("FusedBatchNormGradV3", *inputs, **options) == ["native"]


def test_batch_norm_s_other_forms():
    x, none = noise(2, 2, 2, 3), noise(0)
    assert_matches_tensorflow("FusedBatchNorm", x, SCALE, OFFSET, none, none)
    assert_matches_tensorflow("FusedBatchNorm", x[:1, :1, :1], SCALE, OFFSET, none, none)
    assert_matches_tensorflow("FusedBatchNorm", x[:0], SCALE, OFFSET, none, none, checked=range(3))
    assert_matches_tensorflow("FusedBatchNormV2", np.float16(x), SCALE, OFFSET, none, none, tolerance=2e-3)
    assert_matches_tensorflow("FusedBatchNormGrad", x[::-1], x, SCALE, MEAN, VARIANCE)


@pytest.mark.parametrize("options", [{}, {"depth_radius": 1, "bias": 2.0, "alpha": 0.5, "beta": 0.75}])
def test_lrn(options):
    x = noise(1, 2, 1, 7)
    assert assert_matches_tensorflow("LRN", x, **options) == ["native"]
    assert_matches_tensorflow("LRNGrad", noise(*x.shape, seed=1), x, noise(*x.shape, seed=2), **options)


def test_refusals():
    assert_matches_tensorflow("BiasAdd", noise(2, 3), noise(1))
    assert_matches_tensorflow("BiasAdd", noise(3), noise(3))
    assert_matches_tensorflow(
        "FusedBatchNormV3", noise(1, 1, 1, 3), SCALE, OFFSET, noise(0), noise(0), is_training=False
    )
