"""Giving the constants of a compiled partition their final memory."""

from collections.abc import Collection, Sequence
from functools import partial

import numpy as np

from flatlite.base.arrays import Array
from flatlite.compiler.ir.view import LazyConstant, whole
from flatlite.compiler.weights import Packer, TableRef, VariableRef, WeightKey, WeightRef, WeightStore
from flatlite.jit.memory import side_by_side
from flatlite.ops.contract import Spec
from flatlite.shapes.sizes import deferred_call, is_symbolic


def place_constants(
    store: WeightStore, buffers: Sequence[Spec], tables: Collection[Spec]
) -> dict[Spec, Array | WeightRef | TableRef | VariableRef]:
    """The memory of each of some buffers that have values, which are given in order of use.

    Large constants go to the weight store, and small ones side by side. They are copied, so after this neither the file
    nor a folded original is needed. The exception is a large one among the `tables`, which stays in the file.
    A variable keeps its own array, and a constant that holds dynamic sizes is made for each replay of the trace.
    """
    placed: dict[Spec, Array | WeightRef | TableRef | VariableRef] = {}
    large: dict[Spec, WeightKey] = {}
    small = []
    for buffer in buffers:
        if is_symbolic(buffer.value):
            placed[buffer] = deferred_call(np.array, buffer.value, buffer.dtype)
        elif buffer.is_variable:
            placed[buffer] = VariableRef(buffer.constant())
        elif buffer in tables and (in_file := store.in_place(buffer)):
            placed[buffer] = in_file
        else:
            key = buffer.key if isinstance(buffer, LazyConstant) else store.key_of(whole(buffer))
            if key:
                large[buffer] = key
            else:
                small.append(buffer)

    stored = store.places({key: Packer(buffer.nbytes, partial(_write, buffer)) for buffer, key in large.items()})
    for buffer, key in large.items():
        placed[buffer] = stored[key]
    for buffer, memory in side_by_side(small).items():
        _write(buffer, memory)
        placed[buffer] = memory
    return placed


def _write(constant: Spec, memory: Array) -> None:
    """Put a constant's elements in `memory`. A lazy one, such as packed weights, is made right there."""
    array = np.ndarray(constant.shape, constant.dtype, memory)
    if isinstance(constant, LazyConstant):
        constant.write(array)
    else:
        array[...] = constant.value
