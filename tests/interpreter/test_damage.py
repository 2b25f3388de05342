"""A short, seeded run of the fuzzers' mutations. `exercise` lets through any exception that is not flatlite's."""

from collections import Counter

import numpy as np
import pytest

import flatlite
from tests.fuzz.damage import Damager, exercise
from tests.support.layers import INT8, Layer
from tests.support.small_models import accumulator, countdown, rnn

LIMITS = flatlite.Limits(
    arena_bytes=2**24, tensor_bytes=2**22, expanded_bytes=2**24, op_work=2**28, invoke_seconds=0.02
)


def classifier():
    layer = Layer(np.random.default_rng(0), INT8[1], (1, 6, 6, 3), (4, 3, 3, 3), 0)
    builder, strides = layer.builder, {"stride_w": 1, "stride_h": 2}
    y = builder.op("CONV_2D", [layer.x, layer.weights, layer.bias], layer.out, dilation_w_factor=2, **strides)
    y = builder.op("PAD", [y, np.int32([[0, 0], [1, 1], [0, 1], [0, 0]])])
    y = builder.op("MAX_POOL_2D", [y], filter_width=2, filter_height=2, **strides)
    y = builder.op("GATHER", [builder.op("RESHAPE", [y, np.int32([-1, 4])]), np.int32([2, 0])])
    builder.output(builder.op("SOFTMAX", [y], builder.tensor((), np.int8, scale=2**-8, zero_point=-128), beta=1))
    builder.signature()
    return builder


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("resolver", "count"), [("BUILTIN_REF", 400), ("AUTO", 50)])
@pytest.mark.parametrize("model", [classifier, rnn, accumulator, countdown])
@pytest.mark.slow
def test_a_damaged_model_runs_or_is_refused(model, resolver, count):
    damager, kind = Damager(model().build()), flatlite.OpResolverType[resolver]
    outcomes = Counter(
        exercise(damager.damaged(seed), limits=LIMITS, experimental_op_resolver_type=kind) for seed in range(count)
    )
    assert min(outcomes["ran"], outcomes["refused at load"]) > count // 20
