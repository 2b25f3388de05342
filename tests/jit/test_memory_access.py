"""The language's loads, stores, conversions and gathers touch exactly their lanes: any type, any count, any target.

LLVM picks other instructions for each count of lanes, and merges a conversion into the access beside it.
"""

import ctypes
import mmap

import numpy as np
import pytest

from flatlite.jit import library
from flatlite.jit.guard import guarded_bytes
from flatlite.jit.kernel_spec import bind
from tests.support.compiled import TESTED_TARGETS, seeded

TYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64"]
ONE_OF_EACH_SIZE = "bool", "int8", "uint16", "float32", "int64"
NARROWINGS = [
    *[("int32", narrow) for narrow in ("bool", "int8", "uint8", "int16", "uint16")],
    *[("int64", narrow) for narrow in ("int8", "int16", "int32")],
    *[("float32", narrow) for narrow in ("int8", "uint8", "int16")],
    ("int16", "int8"), ("uint32", "uint8"), ("uint64", "uint32"), ("float64", "float32"), ("float64", "int32"),
]  # fmt: skip
ROOM = 2 * mmap.PAGESIZE

pytestmark = pytest.mark.parametrize("target", TESTED_TARGETS.values(), ids=TESTED_TARGETS)


class Fenced:
    """An array in noise between two guard pages: at the start, in the middle, or at the end."""

    def __init__(self):
        self.memory = guarded_bytes(ROOM, "1")
        self.noise = np.random.default_rng(0).integers(0, 256, ROOM, np.uint8)

    def place(self, values, stride, share):
        self.memory[:] = self.noise
        reach = abs(stride) * (len(values) - 1) + 1
        start = int((ROOM // values.itemsize - reach) * share)
        array = self.memory.view(values.dtype)[start : start + reach][::stride]
        array[:] = values
        return array


def sweep(target, counts, kernel, case, strides=(1, 1), **parameters):
    """`case(count)` gives the kernel's inputs and its result. The strides are the first input's and the result's."""
    kernels = {str(count): bind(kernel, count=count, strides=strides, **parameters) for count in counts}
    code = library.load(kernels, target, opaque=kernels)
    *sources, out = (Fenced() for _ in range(3))
    for count, address in zip(counts, [kernel.address for kernel in code], strict=True):
        *inputs, want = case(count)
        for share in 0.5, 0, 1:  # where a stray write shows first, and then where a stray access crashes
            given = [room.place(*pair, share) for room, *pair in zip(sources, inputs, (strides[0], 1), strict=False)]
            result = out.place(want, strides[1], share)
            expected = out.memory.copy()
            result[:] = want == 0
            addresses = [array.ctypes.data for array in (result, *given)]
            assert library.callable_at(address, target)((ctypes.c_int64 * 3)(*addresses)) == 0
            assert np.array_equal(result, want), f"{count} lanes hold the wrong values"
            assert np.array_equal(out.memory, expected), f"a store of {count} lanes writes outside them"


def argument(k, number, dtype, stride=1):
    return k.array(k.pointer(k.arguments[number]), dtype, strides=(stride,))


def copy(k, *, count, strides, source, result, clip=None):
    value = argument(k, 1, source, strides[0])[k.span(0, count)]
    argument(k, 0, result, strides[1])[k.span(0, count)] = (k.clip(value, *clip) if clip else value).astype(result)


def gather(k, *, count, strides, dtype):
    indices = argument(k, 2, "int32")[k.span(0, count)]
    wild = k.select(k.iota(indices.lanes) < count, indices, 2**28)  # spare lanes may hold anything
    argument(k, 0, dtype)[k.span(0, count)] = argument(k, 1, dtype).take(wild, k.mask(k.span(0, count)))


def values(count, dtype, within=None):
    """Any numbers that both types can hold."""
    rng, ranges = seeded(f"{count}{dtype}"), []
    for each in map(np.dtype, (dtype, within or dtype)):
        info = np.iinfo("int32" if each.kind == "f" else "uint8" if each.kind == "b" else each)
        ranges.append((0, 1) if each.kind == "b" else (info.min, min(info.max, 2**63 - 1)))
    low, high = max(low for low, _ in ranges), min(high for _, high in ranges)
    return rng.integers(low, high, count, endpoint=True).astype(dtype)


def up_to_two_vectors(target, dtype="int32"):
    return range(1, 2 * max(target.vector_bytes // np.dtype(dtype).itemsize, target.lanes) + 2)


@pytest.mark.parametrize("dtype", TYPES)
def test_loads_and_stores(target, dtype):
    sweep(target, up_to_two_vectors(target, dtype), copy, lambda n: [values(n, dtype)] * 2, source=dtype, result=dtype)


@pytest.mark.parametrize("dtype", ONE_OF_EACH_SIZE)
def test_strided_loads_and_stores(target, dtype):
    for strides in (-1, 1), (2, 1), (3, 1), (-4, 1), (5, 1), (1, 3):
        counts = range(1, target.lanes + 2)
        sweep(target, counts, copy, lambda n: [values(n, dtype)] * 2, strides, source=dtype, result=dtype)


@pytest.mark.parametrize(("wide", "narrow"), NARROWINGS)
def test_narrowing_stores_and_widening_loads(target, wide, narrow):
    for source, result in (wide, narrow), (narrow, wide):

        def case(count, source=source, result=result):
            x = values(count, source, within=result)
            return x, x.astype(result)

        sweep(target, up_to_two_vectors(target), copy, case, source=source, result=result)


@pytest.mark.parametrize("narrow", ["int8", "uint8", "int16"])
def test_saturating_stores(target, narrow):
    bounds = int(np.iinfo(narrow).min), int(np.iinfo(narrow).max)

    def case(count):
        x = values(count, "int32", within=narrow) * 3 - 100
        return x, x.clip(*bounds).astype(narrow)

    sweep(target, up_to_two_vectors(target), copy, case, source="int32", result=narrow, clip=bounds)


@pytest.mark.parametrize("dtype", TYPES)
def test_gathers(target, dtype):
    def case(count):
        table, indices = values(50, dtype), seeded(count).integers(0, 50, count, np.int32)
        indices[0], indices[-1] = 49, 49 * (count % 2)
        return table, indices, table[indices]

    sweep(target, up_to_two_vectors(target), gather, case, dtype=dtype)
