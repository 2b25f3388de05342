"""A graph while it is being prepared: what shape inference has found so far, and what graph rewrites work on."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from flatlite.interpreter.prepare.budget import Budget
from flatlite.interpreter.prepare.context import ModelContext
from flatlite.interpreter.prepare.node import declared, with_list_type
from flatlite.interpreter.prepare.shape_constants import differs_from_file
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Node
from flatlite.schema.model import Operator, Subgraph
from flatlite.shapes.sizes import is_specialised

Writers = Mapping[Spec, Node]  # for each tensor, the node of the built-in op that writes it


class Batch(NamedTuple):
    """A change of batch size: from the size of the inputs' first axis in the file to the one that a user gave."""

    old: int
    new: int
    is_declared: bool  # the file marks the axis as free, so a -1 in a RESHAPE is where its author wanted it


class PartialGraph:
    """The nodes and tensors of a subgraph, up to the operator that is being prepared.

    An index is a tensor's number in the file, and a position is an operator's. `prepare_graph` describes the arguments.
    """

    def __init__(
        self,
        context: ModelContext,
        budget: Budget,
        subgraph: Subgraph,
        inputs: Mapping[int, Spec],
        *,
        batch: Batch | None,
        keep: Collection[int],
        dynamic: Collection[int],
    ) -> None:
        self.context = context
        self.budget = budget
        self.subgraph = subgraph
        self.batch = batch
        self.wanted = {*subgraph.outputs, *keep}  # the indices of the tensors that no rewrite may remove

        given_shapes = [(spec.shape, subgraph.tensors[index].shape) for index, spec in inputs.items()]
        self.has_resized_input = differs_from_file(given_shapes)
        # Whether sizes vary, but are not traced. A size that passes through a tensor's values then comes out plain.
        self.is_specialised = any(is_specialised(extent) for spec in inputs.values() for extent in spec.shape)

        self.nodes: dict[int, Node] = {}  # by position
        self.specs: dict[int, Spec] = {}  # by index
        self.writers: dict[Spec, Node] = {}  # built-in ops only, since the name of a user's op says nothing
        self.dynamic: set[Spec] = set()  # tensors whose shapes only a run can tell
        self.orphans: set[Spec] = set()  # tensors that lost a reader to a rewrite, and so may be dead
        self.has_carried_batch = False  # a RESHAPE was rewritten for `batch`

        for index in {*subgraph.inputs, *inputs}:
            self._add_input(index, inputs.get(index))
        self.dynamic.update(self.specs[index] for index in dynamic)

    def _add_input(self, index: int, given: Spec | None) -> None:
        """Add a tensor with the shape and value that the caller gave, if any, and the type that the file gives it."""
        in_file = declared(self.subgraph.tensors[index])
        given = given or in_file
        typed = with_list_type(in_file, given)
        spec = Spec(given.shape, typed.dtype, typed.quantization, given.value, typed.stored_type, typed.is_variable)
        self.set_spec(index, spec)

    def spec(self, index: int) -> Spec:
        """A tensor that is read. If no op wrote it, it is a constant or a variable, and is taken from the file."""
        if index not in self.specs:
            tensor = self.subgraph.tensors[index]
            spec = declared(tensor)
            self._check_size(index, spec)
            if tensor.data is not None:
                self.budget.spend_on_constants(spec.nbytes - len(tensor.data))  # sparse or packed data expands
                spec = spec.shaped(spec.shape, self.context.value_of(tensor))
            elif spec.size == 0 and not spec.is_variable:
                spec = spec.shaped(spec.shape, np.empty(spec.shape, spec.dtype))
            self.specs[index] = spec
        return self.specs[index]

    def set_spec(self, index: int, spec: Spec) -> None:
        """Define a tensor that no op writes, if it is within the limits."""
        self._check_size(index, spec)
        self.specs[index] = spec

    def add(self, node: Node, operator: Operator) -> None:
        """Append the node that was made for `operator`, and define its outputs."""
        self.nodes[node.position] = node
        self.specs.update(zip(operator.outputs, node.outputs, strict=True))
        if node.is_stock:
            self.writers.update(dict.fromkeys(node.outputs, node))
        if node.dynamic:
            for index, spec in zip(operator.outputs, node.outputs, strict=True):
                self._check_size(index, spec)
                self.dynamic.add(spec)

    @cached_property
    def readers(self) -> Mapping[int, list[Operator]]:
        """For each tensor's index, the file's operators that read it, including those that are not yet prepared."""
        readers = defaultdict(list)
        for operator in self.subgraph.operators:
            for index in operator.inputs:
                readers[index].append(operator)
        return readers

    def _check_size(self, index: int, spec: Spec) -> None:
        self.context.check_size(spec, f"tensor {index}")
