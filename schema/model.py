"""A model as plain, immutable data.

`stored` is a part's table as the file holds it. The writer starts from that, so rewriting keeps what has no field here.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import field
from functools import cached_property
from typing import Any

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import ModelError
from flatlite.base.frozen import Frozen
from flatlite.schema.sparsity import Sparsity, densify
from flatlite.schema.storage import dtype_of, unpack

ABSENT = -1  # the tensor index of an omitted optional input

# Custom ops that stand for a whole graph, as a vendor's compiler left it, and the device that each is for.
ACCELERATORS = {
    "edgetpu-custom-op": "a Coral Edge TPU",
    "ethos-u": "an Arm Ethos-U",
    "DISPATCH_OP": "a phone's NPU",
    "NeutronGraph": "an NXP Neutron",
    "vsi-npu": "a VeriSilicon NPU",
}


class Quantization(Frozen):
    """How a tensor's integer codes stand for real numbers: real = scale × (code − zero point).

    There is one scale and zero point for the tensor, for each index of `axis`, or for each block.
    """

    scales: Array  # float32: [1], [channels], or [..., blocks] where `block_size` is set
    zero_points: Array  # int64, shaped like `scales`
    axis: int = 0
    block_size: int = 0  # along the last axis
    stored_scales: Array | None = None  # blockwise scales in the file's own type, usually float16


class Tensor(Frozen):
    """A tensor as the file declares it. It is a constant if it has `data`."""

    name: str
    shape: Shape
    type: str  # the schema's name, such as "FLOAT32" or "INT4"
    quantization: Quantization | None = None
    shape_signature: Shape | None = None  # the shape with -1 for each size that may change
    is_variable: bool = False  # state that ops overwrite, and that lasts from one invoke to the next
    data: memoryview | None = None  # a constant's bytes as stored
    sparsity: Sparsity | None = None
    unreadable: str = ""  # why flatlite cannot give this constant's value, if it cannot
    stored: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy's type for its values. Sub-byte integers are widened to a byte; strings and resources are objects."""
        return dtype_of(self.type)

    def is_free(self, axis: int) -> bool:
        """Whether the file says that this axis may have any size."""
        signature = self.shape_signature or ()
        return signature[axis : axis + 1] == (-1,)

    def array(self) -> Array:
        """A constant's value: dense, unpacked, aligned and read-only."""
        if self.data is None:
            raise ModelError(f"tensor {self.name!r} is not a constant")
        if self.unreadable:
            raise ModelError(f"tensor {self.name!r} cannot be read: {self.unreadable}")
        if self.dtype == object and self.type != "STRING":
            raise ModelError(f"tensor {self.name!r} is a constant of type {self.type}, which flatlite does not support")
        if self.sparsity:
            stored_values = unpack(self.data, self.type, self.sparsity.stored_count)
            values = densify(stored_values, self.sparsity, self.shape)
        else:
            values = unpack(self.data, self.type, math.prod(self.shape)).reshape(self.shape)
        values.flags.writeable = False
        return values


class Operator(Frozen):
    """One op in a subgraph. Its inputs, outputs and intermediates are indices of that subgraph's tensors."""

    name: str  # "CONV_2D", or a custom op's own name
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    is_custom: bool = False
    version: int = 1
    intermediates: tuple[int, ...] = ()
    custom_options: bytes = b""  # as stored; `options` holds their reading as a FlexBuffers map
    stored: Mapping[str, Any] = field(default_factory=dict, repr=False)


class Subgraph(Frozen):
    """A graph of ops, listed in the order in which they run. Its inputs and outputs are indices into `tensors`."""

    name: str
    tensors: Sequence[Tensor]
    operators: Sequence[Operator]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    stored: Mapping[str, Any] = field(default_factory=dict, repr=False)


class Signature(Frozen):
    """A named entry point of a model: a subgraph's index, and the indices of its inputs and outputs by name."""

    key: str
    subgraph: int
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]
    stored: Mapping[str, Any] = field(default_factory=dict, repr=False)


class Model(Frozen):
    """The contents of a .tflite file. The first subgraph is the main one."""

    subgraphs: Sequence[Subgraph]
    signatures: tuple[Signature, ...] = ()
    description: str = ""
    metadata: Mapping[str, memoryview] = field(default_factory=dict)
    tail: memoryview | None = None  # the end of the file, past all weights, where a zip of attached files may be
    stored: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @cached_property
    def op_names(self) -> frozenset[str]:
        """The names of the ops in all the subgraphs."""
        return frozenset(operator.name for subgraph in self.subgraphs for operator in subgraph.operators)
