"""Rewriting a model so that its resource variables start at other values.

The converter writes an initialiser that assigns a constant to each variable, and has every signature call it once:

    signature:    CALL_ONCE(initialiser), ...
    initialiser:  handle = VAR_HANDLE("kernel"), ASSIGN_VARIABLE(handle, constant), ...

For such a model, only the constants change. Any other model is brought into that form:

1. Variables that no initialiser writes get a new initialiser.
2. An initialiser whose last use of a variable is no assignment gets one at its end.
3. A signature that uses a variable, but calls no initialiser of it, gets a CALL_ONCE.

So rewriting the result again changes only constants, and the file does not grow.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from flatlite.base.arrays import Array
from flatlite.schema.model import Model, Operator, Subgraph, Tensor
from flatlite.schema.storage import pack, type_of
from flatlite.schema.validator import called_subgraphs, reachable_subgraphs
from flatlite.schema.variables import ModelVariables, VariableId, handles_in, initialisers_called_by, is_assignment
from flatlite.schema.wire.node_def import assign_variable_options

_DECOMPRESSING_OPS = "DEQUANTIZE", "DENSIFY"  # what the converter puts between a stored constant and its assignment


def with_initial_values(model: Model, values: Mapping[VariableId, Array]) -> Model:
    """The model with these variables starting at these values. Its tensors and subgraphs keep their indices."""
    variables = ModelVariables(model)
    subgraphs = list(model.subgraphs)

    assigned_by = {index: variables.written_by(index).intersection(values) for index in variables.initialisers}
    if left_out := set(values).difference(*assigned_by.values()):
        assigned_by[len(subgraphs)] = left_out
        subgraphs.append(Subgraph("initialiser", tensors=(), operators=(), inputs=(), outputs=()))

    for index, assigned in assigned_by.items():
        initialiser = _Initialiser(subgraphs[index], variables)
        for variable, value in values.items():
            if variable in assigned:
                initialiser.assign(variable, value)
        subgraphs[index] = initialiser.finish()

    needs = {index: variables.used_by(index) for index in _entries(model, variables)}
    if 0 in needs:
        needs[0] |= left_out.difference(*needs.values())  # a variable that no entry reaches must not be lost
    for index, used in needs.items():
        subgraphs[index] = _calling_initialisers(subgraphs[index], used, assigned_by)
    return replace(model, subgraphs=tuple(subgraphs))


def _entries(model: Model, variables: ModelVariables) -> set[int]:
    """The subgraphs that a user runs. One that is also part of an initialiser is left out, as it cannot call that."""
    entries = {0, *(signature.subgraph for signature in model.signatures)}
    for index in variables.initialisers:
        entries -= {index, *reachable_subgraphs(model, index)}
    return entries


def _calling_initialisers(
    entry: Subgraph, used: set[VariableId], assigned_by: Mapping[int, set[VariableId]]
) -> Subgraph:
    """The subgraph, starting with a CALL_ONCE for each further initialiser that the variables in `used` need."""
    waiting = set(used)
    for index in initialisers_called_by(entry):
        waiting -= assigned_by.get(index, set())
    calls = []
    for index, assigned in assigned_by.items():
        if waiting & assigned:
            calls.append(Operator("CALL_ONCE", (), (), {"init_subgraph_index": index}))
            waiting -= assigned
    return replace(entry, operators=(*calls, *entry.operators))


class _Initialiser:
    """An initialiser that is being edited, so that it leaves other values in its variables."""

    def __init__(self, subgraph: Subgraph, variables: ModelVariables) -> None:
        self._subgraph = subgraph
        self._variables = variables
        self._tensors = list(subgraph.tensors)
        self._operators = list(subgraph.operators)
        self._handles = handles_in(subgraph)
        self._last_uses = self._find_last_uses()
        self._reader_counts = Counter(subgraph.outputs)
        for op in subgraph.operators:
            self._reader_counts.update(op.inputs)

    def assign(self, variable: VariableId, value: Array) -> None:
        """Make `value` what the variable holds when the initialiser ends."""
        constant = _constant(variable, value)
        if self._ends_by_assigning(variable):
            self._change_assignment(self._last_uses[variable], constant)
        else:
            self._append_assignment(variable, constant)

    def finish(self) -> Subgraph:
        """The edited subgraph, without the old values: neither their bytes, nor the ops that decompressed them."""
        kept = []
        for op in reversed(self._operators):
            is_read = any(self._reader_counts[index] for index in op.outputs)
            if op.name in _DECOMPRESSING_OPS and not is_read:
                self._reader_counts.subtract(op.inputs)
            else:
                kept.append(op)
        for index, tensor in enumerate(self._subgraph.tensors):
            lost_its_readers = index in self._reader_counts and not self._reader_counts[index]
            if lost_its_readers and tensor.data is not None:
                self._tensors[index] = Tensor(tensor.name, (0,), tensor.type)  # empty, so that no index changes
        return replace(self._subgraph, tensors=tuple(self._tensors), operators=tuple(reversed(kept)))

    def _find_last_uses(self) -> dict[VariableId, int]:
        """For each variable, the position of the last op that may use it."""
        handles = {index: {variable} for index, variable in self._handles.items()}
        last_uses: dict[VariableId, int] = {}
        for position, op in enumerate(self._operators):
            used = {variable for index in op.inputs for variable in handles.get(index, ())}
            for callee in called_subgraphs(op):
                used |= self._variables.used_by(callee)
            for index in op.outputs:
                if self._tensors[index].type == "RESOURCE":  # a loop or a branch may give out any handle that it used
                    handles.setdefault(index, used)
            last_uses |= dict.fromkeys(used, position)
        return last_uses

    def _ends_by_assigning(self, variable: VariableId) -> bool:
        """Whether the variable's last use is an assignment, to a handle that cannot be another variable's."""
        if variable not in self._last_uses:
            return False
        op = self._operators[self._last_uses[variable]]
        return is_assignment(op) and self._handles.get(op.inputs[0]) == variable

    def _change_assignment(self, position: int, constant: Tensor) -> None:
        """Have the assignment at `position` assign `constant`."""
        op = self._operators[position]
        handle, old_index = op.inputs
        old = self._tensors[old_index]
        constant = _described_like(constant, old)
        if (old.type, old.shape, old.sparsity, old.data) == (constant.type, constant.shape, None, constant.data):
            return  # its buffer may be shared with other tensors, and then stays so
        # The converter gives equal values one tensor, such as the zeros of all an optimiser's slots.
        if old.data is not None and self._reader_counts[old_index] == 1:
            self._tensors[old_index] = replace(constant, name=old.name)
        else:
            self._reader_counts[old_index] -= 1
            self._operators[position] = replace(op, inputs=(handle, self._add(constant)))

    def _append_assignment(self, variable: VariableId, constant: Tensor) -> None:
        """Add ops that assign `constant`, of the kind that the model uses for this variable.

        Where TensorFlow runs the Flex ops, their variables are apart from those of the builtin ops.
        """
        if declared := self._variables.declared_like(variable):
            constant = _described_like(constant, declared)
        handle = self._add(Tensor(f"{constant.name}/handle", (), "RESOURCE"))
        inputs = handle, self._add(constant)
        handle_op = self._variables.handle_ops[variable]
        if handle_op.is_custom:
            options = assign_variable_options(constant.type)
            assignment = Operator("FlexAssignVariableOp", inputs, (), is_custom=True, custom_options=options)
        else:
            assignment = Operator("ASSIGN_VARIABLE", inputs, ())
        self._operators += [replace(handle_op, inputs=(), outputs=(handle,), intermediates=()), assignment]

    def _add(self, tensor: Tensor) -> int:
        self._tensors.append(tensor)
        return len(self._tensors) - 1


def _constant(variable: VariableId, value: Array) -> Tensor:
    """A constant tensor that holds a variable's value."""
    type = type_of(value.dtype)
    return Tensor(f"{variable.shared_name}/initial_value", value.shape, type, data=memoryview(pack(value, type)))


def _described_like(constant: Tensor, other: Tensor) -> Tensor:
    """The constant with all else that the file says of `other`, such as its quantisation, if that can apply to it."""
    if (other.type, other.shape) != (constant.type, constant.shape):
        return constant
    return replace(constant, quantization=other.quantization, stored=other.stored)
