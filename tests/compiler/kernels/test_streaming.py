import numpy as np

from flatlite import ModelBuilder
from tests.support.compiled import assert_native, invoke, load

STRIDED = [(4, 2), (2, 3), (3, 1)]  # slots and cycles


def check(builder, target, shape, runs):
    """With a new input for each run, so that the order of the memory shows."""
    native, plain = load(builder.build(), target), load(builder.build(), None)
    assert_native(native)
    for x in np.random.default_rng(0).integers(-128, 128, (runs, *shape), np.int8):
        np.testing.assert_equal(invoke(native, [x]), invoke(plain, [x]))


def test_circular_buffers(target):
    for depth, layers in (target.lanes - 1, [(3, 1), (1, 2)]), (target.lanes, [(2, 1)]), (target.lanes + 1, STRIDED):
        b, coding = ModelBuilder(), {"scale": 0.1, "zero_point": 5}
        x = b.input("x", (1, 1, 2, depth), np.int8, **coding)
        for slots, cycles in layers:
            memory = b.variable((1, slots, 2, depth), np.int8, **coding)
            b.custom("CIRCULAR_BUFFER", [x], memory, cycles_max=cycles)
            b.output(b.op("REVERSE_V2", [memory, np.int32([1])], b.tensor((), np.int8, **coding)))
        check(b, target, (1, 1, 2, depth), 13)


def test_svdf_with_8_bit_state(target):
    b, rng = ModelBuilder(), np.random.default_rng(1)
    x = b.input("x", (2, 7), np.int8, scale=0.02, zero_point=3)
    for units, (rank, memory, zero) in enumerate([(2, 3, -90), (1, 1, 0), (1, 9, 70)], target.lanes - 1):
        weights = [b.constant(rng.integers(-127, 128, (units * rank, n), np.int8), scale=0.004) for n in (7, memory)]
        state = b.variable((2, units * rank * memory), np.int8, scale=0.01, zero_point=zero)
        inputs = [x, *weights, rng.integers(-900, 900, units, np.int32), state]
        b.output(b.op("SVDF", inputs, b.tensor((), np.int8, scale=0.02), rank=rank))
    check(b, target, (2, 7), 5)
