"""TFLite Micro's own ops, to the bit against its Python package."""

import pickle

import numpy as np
import pytest
from hypothesis import given

import flatlite
from flatlite import ModelBuilder, OpResolverType
from flatlite.base.errors import OpError
from tests.support.operands import RNGS

TYPE_CODES = {np.float32: 0, np.int32: 2, np.int16: 7}
SHARES = [
    "smoothing",
    "one_minus_smoothing",
    "alternate_smoothing",
    "alternate_one_minus_smoothing",
    "min_signal_remaining",
]


@pytest.fixture(scope="module")
def micro():
    return pytest.importorskip("tflite_micro").runtime


def number(rng, low, high):
    return int(rng.integers(low, high + 1))


def values(rng, shape, dtype):
    """Of every magnitude, or only the extremes."""
    if dtype == np.float32:
        return rng.normal(size=shape).astype(dtype)
    limits, kind = np.iinfo(dtype), number(rng, 0, 3)
    if kind == 0:
        return rng.choice(np.array([limits.min, limits.max, limits.min + 1, 0, 1], dtype), shape)
    shifts = rng.integers(0, limits.bits, shape if kind == 1 else ()) * (kind < 3)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True) >> shifts.astype(dtype)


def one_op(name, inputs, outputs, constants=(), **options):
    b = ModelBuilder()
    given = [b.input(f"x{i}", x.shape, x.dtype) for i, x in enumerate(inputs)]
    b.output(*b.custom(f"Signal{name}", [*given, *constants], [b.tensor(*out) for out in outputs], **options))
    return b.build()


def both(micro, model, feeds):
    """For each run: the device's status, its outputs, and ours. Native code is held to NumPy's among the kernels."""
    ours = flatlite.Interpreter(model_content=model, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    theirs = micro.Interpreter.from_bytes(model, arena_size=1 << 20)
    for feed in feeds:
        for i, x in enumerate(feed):
            theirs.set_input(x, i)
        status, got = theirs.invoke(), list(ours.run(*feed).values())
        yield status, [np.array(theirs.get_output(i)) for i in range(len(got))], got


def check(micro, name, feed, outputs, constants=(), runs=3, part=slice(None), **options):
    feeds = [feed() for _ in range(runs)]
    for status, want, got in both(micro, one_op(name, feeds[0], outputs, constants, **options), feeds):
        assert status == 0
        assert [(x.shape, x.dtype) for x in got] == [(x.shape, x.dtype) for x in want]
        if want[-1].dtype != bool or want[-1]:  # otherwise the device has not written them
            np.testing.assert_array_equal(got[0][part], want[0][part])
        np.testing.assert_equal(got[1:], want[1:])


def outer(rng):
    return tuple(rng.integers(1, 4, number(rng, 0, 2)).tolist())


@given(rng=RNGS)
def test_window(micro, rng):
    shape = (*outer(rng), number(rng, 1, 40))
    weights, shift = values(rng, shape[-1], np.int16), number(rng, 0, 31)
    check(micro, "Window", lambda: [values(rng, shape, np.int16)], [(shape, np.int16)], [weights], shift=shift)


@given(rng=RNGS)
def test_auto_scale(micro, rng):
    def feed():
        x = values(rng, size, np.int16)
        x[rng.random(size) < 0.15] = -32768
        return [x]

    size = number(rng, 1, 12)
    check(micro, "FftAutoScale", feed, [((size,), np.int16), ((), np.int32)], runs=12)


@pytest.mark.parametrize("dtype", TYPE_CODES)
@pytest.mark.parametrize("length", [4, 6, 10, 16, 18, 50, 60, 480, 512, 4096])
def test_fourier_transforms(micro, dtype, length):
    rng = np.random.default_rng(length)
    rows, size, options = outer(rng), number(rng, length // 2, length), {"T": TYPE_CODES[dtype], "fft_length": length}
    spectra, signals = (*rows, length + 2), (*rows, length)
    check(micro, "Rfft", lambda: [values(rng, (*rows, size), dtype)], [(spectra, dtype)], runs=8, **options)
    check(micro, "Irfft", lambda: [values(rng, spectra, dtype)], [(signals, dtype)], runs=8, **options)


@given(rng=RNGS)
def test_energy(micro, rng):
    start, end = sorted(rng.integers(0, 31, 2).tolist())
    options = {"start_index": start, "end_index": end, "part": slice(start, end)}
    check(micro, "Energy", lambda: [values(rng, 60, np.int16)], [((30,), np.uint32)], **options)


@given(rng=RNGS)
def test_filter_bank(micro, rng):
    channels = number(rng, 1, 9)
    tables = [values(rng, 50, np.int16) for _ in range(2)]
    tables += [rng.integers(0, most, channels + 1).astype(np.int16) for most in (20, 40, 10)]
    outputs = [((channels,), np.uint64)]
    check(micro, "FilterBank", lambda: [values(rng, 30, np.uint32)], outputs, tables, num_channels=channels)


@given(rng=RNGS)
def test_square_root(micro, rng):
    def feed():
        roots = values(rng, 40, np.uint32).astype(np.uint64)
        near = [roots * roots + step for step in (-roots, 0 * roots, roots)]
        x = np.concatenate([values(rng, 40, np.uint64), *near, *(part - np.uint64(1) for part in near), near[2] + 1])
        return [x, np.array(number(rng, 0, 1) * number(rng, 0, 31), np.int32)]

    check(micro, "FilterBankSquareRoot", feed, [((320,), np.uint32)])


@given(rng=RNGS)
def test_spectral_subtraction(micro, rng):
    size, bits = number(rng, 1, 9), number(rng, 0, 30)
    options = {name: number(rng, 0, 2**bits) for name in SHARES}
    options |= {"spectral_subtraction_bits": bits, "smoothing_bits": number(rng, 0, 16), "num_channels": size}
    name, outputs, clamping = "FilterBankSpectralSubtraction", [((size,), np.uint32)] * 2, bool(number(rng, 0, 1))
    check(micro, name, lambda: [values(rng, size, np.uint32)], outputs, runs=8, clamping=clamping, **options)


@given(rng=RNGS)
def test_pcan(micro, rng):
    gains, outputs, shift = values(rng, 125, np.int16), [((200,), np.uint32)], number(rng, 0, 40)
    check(micro, "PCAN", lambda: [values(rng, 200, np.uint32) for _ in range(2)], outputs, [gains], snr_shift=shift)


@pytest.mark.parametrize(("scale", "bits"), [(64, 3), (1600, 0), (2**16, 9), (1, 31), (2**31 - 1, 0), (0, 1)])
def test_log(micro, scale, bits):
    rng, options = np.random.default_rng(scale), {"output_scale": scale, "input_correction_bits": bits}
    check(micro, "FilterBankLog", lambda: [values(rng, 20000, np.uint32)], [((20000,), np.int16)], runs=8, **options)


@given(rng=RNGS)
def test_delay(micro, rng):
    shape, length = (*outer(rng), number(rng, 1, 9)), number(rng, 0, 20)
    check(micro, "Delay", lambda: [values(rng, shape, np.int16)], [(shape, np.int16)], runs=9, delay_length=length)


@given(rng=RNGS)
def test_framer(micro, rng):
    rows, count, size, step = outer(rng), number(rng, 1, 3), number(rng, 1, 14), number(rng, 1, 6)
    options = {"frame_size": size, "frame_step": step, "prefill": size >= step and bool(number(rng, 0, 1))}
    outputs = [((*rows, count, size), np.int16), ((), bool)]
    check(micro, "Framer", lambda: [values(rng, (*rows, count * step), np.int16)], outputs, runs=16, **options)


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
@given(rng=RNGS)
def test_overlap_add(micro, dtype, rng):
    rows, count, size = outer(rng), number(rng, 1, 4), number(rng, 1, 12)
    step = number(rng, 1, size)
    outputs, options = [((*rows, count * step), dtype)], {"T": TYPE_CODES[dtype], "frame_step": step}
    check(micro, "OverlapAdd", lambda: [values(rng, (*rows, count, size), dtype)], outputs, runs=6, **options)


@given(rng=RNGS)
def test_stacker(micro, rng):
    size, left, right = number(rng, 1, 5), number(rng, 0, 3), number(rng, 0, 3)
    frames = left + 1 + right
    options = {"stacker_left_context": left, "stacker_right_context": right, "stacker_step": number(rng, 1, frames)}
    outputs = [((frames * size,), np.int16), ((), bool)]
    check(micro, "Stacker", lambda: [values(rng, size, np.int16)], outputs, runs=14, num_channels=size, **options)


def buffered(b, x, slots, **options):
    coding = {"scale": 0.05, "zero_point": -7}
    x = b.custom("CIRCULAR_BUFFER", [x], b.variable((1, slots, 1, 3), np.int8, **coding), **options)
    out, weights = b.tensor((1, 1, 1, 3), np.int8, **coding), np.arange(slots * 3, dtype=np.int8) - slots
    weights, bias = b.constant(weights.reshape(1, slots, 1, 3), scale=0.04), b.constant(np.int32([0] * 3), scale=0.002)
    options = {"padding": "VALID", "stride_w": 1, "stride_h": 1, "depth_multiplier": 1}
    return b.op("DEPTHWISE_CONV_2D", [x, weights, bias], out, **options)


@pytest.mark.parametrize("layers", [[(3, 1)], [(1, 2)], [(3, 2), (2, 1)], [(4, 2), (3, 3), (2, 2)], [(3, 0), (5, 0)]])
def test_circular_buffers_give_what_a_device_finishes_and_repeat_it_in_between(micro, layers):
    b, rng = ModelBuilder(), np.random.default_rng(0)
    x = b.input("x", (1, 1, 1, 3), np.int8, scale=0.05, zero_point=-7)
    for slots, cycles in layers:
        x = buffered(b, x, slots, **{"cycles_max": cycles} if cycles else {})
    b.output(x)
    feeds, finished = rng.integers(-128, 128, (60, 1, 1, 1, 1, 3), np.int8), [np.full((1, 1, 1, 3), -7)]
    for status, want, got in both(micro, b.build(), feeds):
        finished += want * (status == 0)
        np.testing.assert_array_equal(got[0], finished[-1])
    assert len(finished) > 5


def test_a_strided_buffer_that_is_an_output_shows_each_input(micro):
    b, coding = ModelBuilder(), {"scale": 0.05, "zero_point": -7}
    x, slots = b.input("x", (1, 1, 2, 3), np.int8, **coding), b.variable((1, 4, 2, 3), np.int8, **coding)
    b.output(b.custom("CIRCULAR_BUFFER", [x], slots, cycles_max=3))
    for _, want, got in both(micro, b.build(), np.arange(42, dtype=np.int8).reshape(7, 1, 1, 1, 2, 3)):
        np.testing.assert_array_equal(got, want)


def test_other_state_after_a_strided_buffer_is_refused():
    b = ModelBuilder()
    x = buffered(b, b.input("x", (1, 1, 1, 3), np.int8, scale=0.05, zero_point=-7), 3, cycles_max=2)
    b.output(b.custom("SignalDelay", [b.op("CAST", [x], b.tensor((1, 1, 1, 3), np.int16))], delay_length=1))
    with pytest.raises(OpError, match="SignalDelay has state"):
        flatlite.Interpreter(model_content=b.build()).allocate_tensors()


@given(rng=RNGS)
def test_svdf_with_8_bit_state(micro, rng):
    b, (batch, depth, units, rank, memory) = ModelBuilder(), rng.integers(1, 6, 5).tolist()
    scale = np.float32(rng.uniform(0.005, 0.05))
    inputs = [
        b.input("x", (batch, depth), np.int8, scale=0.02, zero_point=number(rng, -128, 127)),
        b.constant(values(rng, (units * rank, depth), np.int8), scale=0.004),
        b.constant(values(rng, (units * rank, memory), np.int8), scale=0.005),
        b.constant(rng.integers(-900, 900, units, np.int32), scale=scale * np.float32(0.005)),
        b.variable((batch, units * rank * memory), np.int8, scale=scale, zero_point=number(rng, -128, 127)),
    ]
    out = b.tensor((batch, units), np.int8, scale=0.03, zero_point=number(rng, -30, 30))
    b.output(b.op("SVDF", inputs, out, rank=rank, fused_activation_function=str(rng.choice(["RELU", "NONE"]))))
    for _, want, got in both(micro, b.build(), [[values(rng, (batch, depth), np.int8)] for _ in range(7)]):
        np.testing.assert_array_equal(got, want)


def with_every_kind_of_state():
    b, coding = ModelBuilder(), {"scale": 0.05, "zero_point": -7}
    codes = b.input("x", (1, 1, 1, 3), np.int8, **coding)
    row = b.op("RESHAPE", [codes, np.int32([1, 3])], b.tensor((1, 3), np.int8, **coding))
    x = b.op("RESHAPE", [b.op("CAST", [row], b.tensor((), np.int16)), np.int32([3])])

    def signal(name, x, *types, **options):
        outputs = b.custom(f"Signal{name}", [x], [b.tensor((), dtype) for dtype in types], **options)
        b.output(*outputs)
        return outputs[0]

    signal("Delay", x, np.int16, delay_length=4)
    frames = signal("Framer", x, np.int16, bool, frame_size=7, frame_step=3, prefill=False)
    signal("OverlapAdd", frames, np.int16, frame_step=3)
    contexts = {"stacker_left_context": 1, "stacker_right_context": 1, "stacker_step": 2}
    signal("Stacker", x, np.int16, bool, num_channels=3, **contexts)
    options = dict.fromkeys(SHARES, 8) | {"spectral_subtraction_bits": 4, "smoothing_bits": 2, "clamping": False}
    levels = b.op("CAST", [x], b.tensor((), np.uint32))
    signal("FilterBankSpectralSubtraction", levels, np.uint32, np.uint32, num_channels=3, **options)
    weights = [b.constant(np.int8([[90, -40, 70]]), scale=0.004) for _ in range(2)]
    state, out = b.variable((1, 3), np.int8, **coding), b.tensor((1, 1), np.int8, scale=0.01)
    b.output(b.op("SVDF", [row, *weights, None, state], out, rank=1), buffered(b, codes, 3, cycles_max=2))
    return b.build()


@pytest.mark.parametrize("resolver", [OpResolverType.AUTO, OpResolverType.BUILTIN_REF])
def test_state_is_pickled_and_reset(resolver):
    net = flatlite.Interpreter(model_content=with_every_kind_of_state(), experimental_op_resolver_type=resolver)
    feeds = np.random.default_rng(0).integers(0, 100, (7, 1, 1, 1, 3), np.int8)
    want = [net.run(x) for x in feeds]
    net.reset_all_variables()
    np.testing.assert_equal([net.run(x) for x in feeds[:3]], want[:3])
    twin = pickle.loads(pickle.dumps(net))
    np.testing.assert_equal([twin.run(x) for x in feeds[3:]], want[3:])


@pytest.mark.parametrize(
    ("name", "options", "problem"),
    [
        ("Rfft", {"fft_length": 14}, "prime factor over 5"),
        ("Rfft", {"fft_length": 4}, "longer than"),
        ("Rfft", {"fft_length": 2**40}, "fft_length is"),
        ("Irfft", {"fft_length": 8}, "rows of 10"),
        ("Delay", {"delay_length": -1}, "delay_length is -1"),
        ("Delay", {"delay_length": 1.5}, "delay_length is 1.5"),
        ("Energy", {"start_index": 0, "end_index": 5}, "end_index is 5"),
        ("Framer", {"frame_size": 6, "frame_step": 3, "prefill": True}, "whole steps"),
    ],
)
def test_what_would_crash_a_device_is_refused(name, options, problem):
    model = one_op(name, [np.zeros(8, np.int16)], [((8,), np.int16)], **options)
    with pytest.raises(OpError, match=problem):
        flatlite.Interpreter(model_content=model).allocate_tensors()
