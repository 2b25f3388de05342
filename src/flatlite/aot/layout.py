"""A variant's memory, as offsets into two blocks.

    an instance's block   the table of words, then each graph's arena, its state, and the variables
    the constants         weights and small constants, the state's first values, and the table's numbers and bases

The constants are part of the library, so all variants, instances and processes share them. The table is the one that
the interpreter binds (`compiler/runner.py`), with all graphs end to end. Each word is a number and a *base*, and
making an instance adds the base's address to the number.
"""

import hashlib
from collections.abc import Hashable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from flatlite.aot.variant import NativeGraph, Variant
from flatlite.base.arrays import Array
from flatlite.base.integers import round_up
from flatlite.compiler.runner import NUMBER, WORD_BYTES, Image
from flatlite.compiler.weights import VariableRef, WeightRef
from flatlite.jit import dispatch
from flatlite.jit.kernel_spec import KernelSpec
from flatlite.jit.memory import ALIGNMENT
from flatlite.ops.contract import Spec


class Base(IntEnum):
    """What is added to a word's number."""

    NONE = 0
    INSTANCE = 1
    CONSTANTS = 2
    KERNEL = 3  # the number is a kernel's, and the word becomes its address


class Place(NamedTuple):
    """An address, before there is any memory."""

    base: Base
    offset: int


class Span(NamedTuple):
    """A piece of an instance that has first values, to which a reset returns it."""

    offset: int
    size: int
    source: int | None  # their offset in the constants; None for zeros


class Constants:
    """The read-only data of all variants. What two of them pack alike, as Arm's do with floats, is stored once."""

    def __init__(self) -> None:
        self.content = bytearray()
        self._offsets: dict[bytes, int] = {}  # by the hash of an array's bytes

    def add(self, values: Array) -> int:
        """The offset of an array's bytes."""
        data = np.ascontiguousarray(values).reshape(-1).view(np.uint8).data
        digest = hashlib.sha256(data).digest()
        if digest not in self._offsets:
            self.content += bytes(-len(self.content) % ALIGNMENT)
            self._offsets[digest] = len(self.content)
            self.content += data
        return self._offsets[digest]


class Layout:
    """Where everything of a variant lies. All offsets are in bytes, and the table is at an instance's start."""

    def __init__(self, variant: Variant, constants: Constants) -> None:
        self.target = variant.target
        self.kernels: list[KernelSpec] = []
        self.spans: list[Span] = []
        self.tables: dict[int, int] = {}  # the offset of each subgraph's first instruction
        self.tensors: dict[tuple[int, int], int] = {}  # by the indices of a subgraph, and of its input or output
        self.faults: dict[int, str] = {}  # the message for each call that can fail, by its offset
        self._constants = constants
        self._weight_offsets: dict[Hashable, int] = {}  # by their block
        self._state_offsets: dict[Hashable, int] = {}  # by a Spec, or by the address of a variable's array

        images = {index: graph.image or _empty_image() for index, graph in variant.graphs.items()}
        self.forks = any(image.forks for image in images.values())
        self.word_count = 0
        for index, image in images.items():
            self.tables[index] = WORD_BYTES * self.word_count
            self.word_count += len(image.numbers)
        self.instance_bytes = WORD_BYTES * self.word_count

        tables = [self._add_graph(index, graph, images[index]) for index, graph in variant.graphs.items()]
        numbers, bases = map(np.concatenate, zip(*tables, strict=True))
        self.numbers_offset = self._constants.add(numbers.astype("<i8"))
        self.bases_offset = self._constants.add(bases.astype(np.uint8))

    def _add_graph(self, index: int, graph: NativeGraph, image: Image) -> tuple[Array, Array]:
        """Place all that one graph uses, and return the numbers and the bases of its words."""
        memory = graph.memory
        arena = self._reserve(memory.plan.size)
        planned = dict(zip(memory.planned, memory.plan.offsets, strict=True))

        def offset_of(spec: Spec) -> int:
            return arena + planned[spec] if spec in planned else self._state(spec, memory.arrays[spec])

        edges = {*graph.compiled.inputs, *graph.compiled.outputs}
        for tensor, spec in graph.compiled.readable.items():
            if spec in edges:
                self.tensors[index, tensor] = offset_of(spec)
        for word, message in image.faults.items():
            self.faults[self.tables[index] + WORD_BYTES * word] = message

        # A place for each of the image's own bases, in its order: a number, the table, the kernels and the buffers.
        places = [Place(Base.NONE, 0), Place(Base.INSTANCE, self.tables[index])]
        for kernel in image.kernels:
            places.append(Place(Base.KERNEL, len(self.kernels)))
            self.kernels.append(kernel)  # type: ignore[arg-type]  # see `NativeGraph`
        for buffer in image.buffers:
            if isinstance(buffer, Spec):
                places.append(Place(Base.INSTANCE, offset_of(buffer)))
            else:
                places.append(self._place(buffer))
        bases, offsets = np.array(places, np.int64).T
        return image.numbers + offsets[image.bases], bases[image.bases]

    def _place(self, buffer: Any) -> Place:
        """The place of one of an image's buffers that the planner does not see."""
        if isinstance(buffer, VariableRef):
            return Place(Base.INSTANCE, self._state(buffer.array.ctypes.data, buffer.array))
        if isinstance(buffer, WeightRef):
            if buffer.block not in self._weight_offsets:
                self._weight_offsets[buffer.block] = self._constants.add(buffer.block.memory)
            return Place(Base.CONSTANTS, self._weight_offsets[buffer.block] + buffer.offset)
        return Place(Base.CONSTANTS, self._constants.add(buffer))

    def _state(self, key: Hashable, first_values: Array) -> int:
        """The offset in an instance of something that starts with given values. It is placed when it is first seen."""
        if key not in self._state_offsets:
            offset = self._state_offsets[key] = self._reserve(first_values.nbytes)
            is_zeros = not np.frombuffer(first_values.tobytes(), np.uint8).any()
            source = None if is_zeros else self._constants.add(first_values)
            self.spans.append(Span(offset, first_values.nbytes, source))
        return self._state_offsets[key]

    def _reserve(self, size: int) -> int:
        """The offset of so many more bytes in an instance."""
        offset = round_up(self.instance_bytes, ALIGNMENT)
        self.instance_bytes = offset + size
        return offset


def _empty_image() -> Image:
    """The image of a graph with nothing to run."""
    numbers = np.full(dispatch.INSTRUCTION_WORDS, dispatch.END, np.int64)
    bases = np.full(len(numbers), NUMBER)
    return Image(numbers, bases, kernels=[], buffers=[], faults={}, work={}, forks=False, may_pause=False)
