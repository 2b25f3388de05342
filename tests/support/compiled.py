"""Models of many cases, run as generated code and compared with the NumPy ops."""

import os
import zlib
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import numpy as np

import flatlite
from flatlite.compiler import pipeline
from flatlite.compiler.schedule import stages
from flatlite.compiler.tuning import tuning_for
from flatlite.interpreter.delegates.native import NativeDelegate
from flatlite.jit import dispatch
from flatlite.jit.guard import poison
from flatlite.schema import ModelBuilder
from tests.support import (
    emulated,
    verifying,  # noqa: F401
)
from tests.support.layers import choice, random_scale
from tests.support.oracle import assert_same, random_array
from tests.support.resizing import mark_axes, run_at

emulated.install()
TESTED_TARGETS = {target.name: target for target in emulated.RUNNABLE}
HOST = emulated.ON_HARDWARE[0]
SEED = os.environ.get("FLATLITE_TEST_SEED", "")  # any other text draws other cases
VARYING = bool(os.environ.get("FLATLITE_TEST_VARYING"))  # every check is also made with run-time sizes
COMPILATIONS = 3 if VARYING else 1  # in each check, not counting a trace that breaks

# With this tuning, small layers take the sparse product, and have several slices and panels.
EAGERLY_SPARSE = {
    "sparse_slice": 8,
    "sparse_panel": 16,
    "sparse_transpose_cost": 0,
    "sparse_weight_cost": 1.5,
    "min_sparse_pixels": 1,
}


def seeded(name):
    return np.random.default_rng(zlib.crc32(f"{name}{SEED}".encode()))


def around(rng, size):
    """A size below, at or above `size` or one of its multiples."""
    return max(size * choice(rng, 1, 1, 2, 3, 4) + choice(rng, -1, 0, 1, -size // 2), 1)


def load(model, target=HOST, threads=1, *, allocate=True, **arguments):
    """An interpreter that compiles for `target`, or with None one that has only the NumPy ops."""
    interpreter = flatlite.Interpreter(
        model_content=model if isinstance(model, bytes) else model.build(),
        experimental_delegates=[NativeDelegate(target, threads)] if target else [],
        experimental_op_resolver_type=flatlite.OpResolverType.BUILTIN_REF,
        **arguments,
    )
    if allocate:
        interpreter.allocate_tensors()
    return interpreter


def low_thresholds(**others):
    """Small graphs then take the paths of large ones: row tiles, forks and weights that do not stay in cache."""
    low = {"row_tile_bytes": 2048, "min_tiled_bytes": 1024, "fork_cost": 0, "cached_weight_bytes": 4096}
    low["cached_graph_bytes"] = 0
    return mock.patch.object(pipeline, "tuning_for", lambda target: tuning_for(target)._replace(**low, **others))


@contextmanager
def short_stages(cost):
    """Runs then pause after so many cycles, so small tasks are cut into stages as huge ones are."""
    with mock.patch.object(stages, "PAUSE_COST", cost), mock.patch.object(dispatch, "PAUSE_COST", cost):
        yield


@contextmanager
def compiled_tasks():
    """Gives a list, which takes the finished tasks of the first partition that is compiled."""
    found, observer = [], pipeline.Compiler.observer
    verify = observer.tasks

    def keep(after, tasks, *ports):
        verify(after, tasks, *ports)
        if after == "packing" and not found:
            found.extend(tasks)

    with mock.patch.object(observer, "tasks", keep):
        yield found


def program_of(interpreter):
    return interpreter._main.allocate()


def invoke(interpreter, inputs):
    """The outputs of a run that starts with a poisoned arena."""
    program = program_of(interpreter)
    for spec in program.planned:
        poison(program.arrays[spec].reshape(-1).view(np.uint8))
    for detail, value in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], value)
    interpreter.invoke()
    return [np.asarray(interpreter.get_tensor(detail["index"])) for detail in interpreter.get_output_details()]


def assert_native(interpreter):
    assert set(interpreter.backends()) <= {"native", "folded"}, [why for why in interpreter.refusals() if why]


class Tensor(NamedTuple):
    index: int
    shape: tuple
    dtype: str
    coding: dict
    origin: str = ""  # for a failure's message


class Cases:
    """A model under construction, with values for its inputs. What no op reads is an output."""

    def __init__(self, rng, builder=None):
        # Converters give no int8 weight of −128, and only then can a paired dot serve.
        self.avoids_lowest_weight = rng.spawn(1)[0].random() < 0.7
        self.rng, self.builder = rng, builder or ModelBuilder()
        self.values, self.outputs, self._unread = [], [], {}

    def coding(self, dtype, span=4):
        """A scale and a zero point for codes that cover about `span`."""
        if dtype not in ("int8", "uint8", "int16"):
            return {}
        scale = random_scale(self.rng, span / 2 ** np.iinfo(dtype).bits)
        return {"scale": scale, "zero_point": 0 if dtype == "int16" else int(random_array(self.rng, (), dtype))}

    def input(self, shape, dtype="float32", coding=None):
        return self.given(random_array(self.rng, shape, dtype), coding)

    def given(self, value, coding=None):
        value = np.asarray(value)
        coding = self.coding(value.dtype.name) if coding is None else coding
        self.values.append(value)
        index = self.builder.input(f"x{len(self.values)}", value.shape, value.dtype, **coding)
        return Tensor(index, value.shape, value.dtype.name, coding)

    def constant(self, value, coding=None, **details):
        value = np.asarray(value)
        index = self.builder.constant(value, **coding or {}, **details)
        return Tensor(index, value.shape, value.dtype.name, coding or {})

    def op(self, name, inputs, shape=None, dtype=None, coding=None, *, custom=False, **options):
        """The output is like the first tensor among the inputs, except as given. `shape` is only a note."""
        tensors = [x for x in inputs if isinstance(x, Tensor)]
        like, dtype = tensors[0], dtype or tensors[0].dtype
        coding = coding if coding is not None else like.coding if dtype == like.dtype else self.coding(dtype)
        out = self.builder.tensor((), dtype, **coding)
        add = self.builder.custom if custom else self.builder.op
        add(name, [x.index if isinstance(x, Tensor) else x for x in inputs], out, **options)
        for x in tensors:
            self._unread.pop(x.index, None)
        origin = f"{name} of {[x[1:4] if isinstance(x, Tensor) else x for x in inputs]} to {dtype} {coding}, {options}"
        self._unread[out] = Tensor(out, like.shape if shape is None else tuple(shape), dtype, coding, origin)
        return self._unread[out]

    def output(self, *tensors):
        self.outputs += [tensor for tensor in tensors if all(tensor.index != known.index for known in self.outputs)]

    def build(self):
        if self._unread is not None:
            self.output(*self._unread.values())
            self.builder.output(*(tensor.index for tensor in self.outputs))
            self._unread = None
        return self.builder.build()

    def check(self, target=HOST, threads=1, *, tolerance=2e-5, runs=1, **arguments):
        """Every op runs natively, and gives what its NumPy op gives. Returns the native interpreter."""
        model = self.build()
        native, plain = load(model, target, threads, **arguments), load(model, None, **arguments)
        assert_native(native)
        for _ in range(runs):
            results = zip(self.outputs, invoke(native, self.values), invoke(plain, self.values), strict=True)
            for tensor, got, want in results:
                try:
                    assert_same([got], [want], tolerance)
                except AssertionError as error:
                    raise AssertionError(f"{tensor.origin}{error}") from None
        if VARYING:
            self.check_varying(target, threads, **arguments)
        return native

    def check_varying(self, target=HOST, threads=1, share=0.7, **arguments):
        """Kernels that are given their sizes at run time give the same bytes as those that know them."""
        fixed, varying = (load(self.build(), target, threads, allocate=False, **arguments) for _ in range(2))
        mark_axes(varying, self.rng, share)
        for tensor, got, want in zip(
            self.outputs, run_at(varying, self.values), run_at(fixed, self.values), strict=True
        ):
            assert got == want, tensor.origin

    # Layers, scaled so that few outputs saturate.

    weight_zero_point = 0  # of signed weights

    def weights(self, format, x, shape, axis=0, *, depth=None, fed=False):
        """Weights and a bias in a `layers.Format`, and the output's dtype and coding."""
        rng, channels = self.rng, shape[axis]
        depth = depth or np.prod(shape) // channels
        if format.weights == "FLOAT32":
            codes, coding, scales = random_array(rng, shape, np.float32) / float(depth) ** 0.5, {}, None
        else:
            reach = 2 ** (int(format.weights.removeprefix("U").removeprefix("INT")) - 1)
            middle = 128 * (format.weights == "UINT8")
            stored = "uint8" if middle else "int16" if reach > 128 else "int8"
            codes = rng.integers(middle - reach, middle + reach, shape).astype(stored)
            if self.avoids_lowest_weight and reach == 128:
                codes = np.maximum(codes, codes.dtype.type(middle - reach + 1))
            count = channels if format.per_channel else 1
            scales = np.array([random_scale(rng, 1.5 / reach / depth**0.5) for _ in range(count)])
            zero_point = (
                choice(rng, 128, int(rng.integers(100, 156))) if format.x == "uint8" else self.weight_zero_point
            )
            coding = {"scale": scales, "zero_point": zero_point, "axis": axis * format.per_channel}
        weights = self.given(codes, coding) if fed else self.constant(codes, coding, type=format.weights)
        if format.bias == "float32":
            bias = self.constant(random_array(rng, channels, np.float32))
        else:
            scale = x.coding["scale"] * scales
            bias = self.constant((rng.uniform(-1, 1, channels) / scale).astype(format.bias), {"scale": scale})
        dtype = format.out or format.x
        return weights, bias, {"dtype": dtype, "coding": self.coding(dtype, 8)}

    def convolution(self, format, x, channels, kernel=(1, 1), *, groups=1, fed=False, **options):
        weights, bias, out = self.weights(format, x, (channels, *kernel, x.shape[3] // groups), fed=fed)
        shape, options = _windowed(x, channels, kernel, **options)
        return self.op("CONV_2D", [x, weights, bias], shape, **out, **options, **bias_option(format))

    def depthwise(self, format, x, kernel=(3, 3), *, multiplier=1, fed=False, **options):
        channels = x.shape[3] * multiplier
        weights, bias, out = self.weights(format, x, (1, *kernel, channels), 3, fed=fed)
        shape, options = _windowed(x, channels, kernel, **options)
        return self.op("DEPTHWISE_CONV_2D", [x, weights, bias], shape, **out, **options, depth_multiplier=multiplier)

    def transposed(self, format, x, size, channels, kernel, **options):
        weights, bias, out = self.weights(format, x, (channels, *kernel, x.shape[3]))
        shape, options = (x.shape[0], *size, channels), _windowed(x, channels, kernel, **options)[1]
        return self.op(
            "TRANSPOSE_CONV", [ints(*shape), weights, x, bias], shape, **out, **options, **bias_option(format)
        )

    def dense(self, format, x, channels, *, fed=False, **options):
        weights, bias, out = self.weights(format, x, (channels, x.shape[-1]), fed=fed)
        options |= {"keep_num_dims": True, **bias_option(format)}
        return self.op("FULLY_CONNECTED", [x, weights, bias], (*x.shape[:-1], channels), **out, **options)

    def pool(self, name, x, kernel, **options):
        shape, options = _windowed(x, x.shape[3], kernel, **options)
        return self.op(name, [x], shape, filter_height=kernel[0], filter_width=kernel[1], **options)

    # Moving data.

    def reshape(self, x, *shape):
        return self.op("RESHAPE", [x, ints(*shape)], shape)

    def transpose(self, x, *axes):
        return self.op("TRANSPOSE", [x, ints(*axes)], [x.shape[axis] for axis in axes])

    def slice(self, x, *slices):
        runs = [range(n)[s] for n, s in zip(x.shape, (*slices, *[slice(None)] * len(x.shape)), strict=False)]
        stops = [run.stop if run.stop >= 0 else -n - 1 for run, n in zip(runs, x.shape, strict=True)]
        bounds = ints(*(run.start for run in runs)), ints(*stops), ints(*(run.step for run in runs))
        return self.op("STRIDED_SLICE", [x, *bounds], map(len, runs))

    def pad(self, x, amounts, name="PAD", fill=(), **options):
        shape = [before + n + after for n, (before, after) in zip(x.shape, amounts, strict=True)]
        return self.op(name, [x, np.int32(amounts), *fill], shape, **options)

    def join(self, parts, axis):
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.op("CONCATENATION", parts, shape, axis=axis)


def ints(*values):
    return np.array(values, np.int32)


def bias_option(format):
    return {"quantized_bias_type": format.bias.upper()} if format.x == "int16" else {}


def _windowed(x, channels, kernel, strides=(1, 1), dilations=None, padding="SAME", activation="NONE"):
    """The output's shape, and the options in the schema's words."""
    options = {"stride_h": strides[0], "stride_w": strides[1], "padding": padding}
    options["fused_activation_function"] = activation
    if dilations:
        options |= {"dilation_h_factor": dilations[0], "dilation_w_factor": dilations[1]}
    lost = [(taps - 1) * step * (padding == "VALID") for taps, step in zip(kernel, dilations or (1, 1), strict=True)]
    size = [-(-(n - less) // stride) for n, less, stride in zip(x.shape[1:3], lost, strides, strict=True)]
    return (x.shape[0], *size, channels), options
