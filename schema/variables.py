"""A model's resource variables, as its file shows them: their names, and the ops that use them.

A file has no list of its variables. Each subgraph that uses one has an op that makes a *handle* to it, from its
container and its shared name. Its first value comes from an *initialiser*: a subgraph that CALL_ONCE runs.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from flatlite.schema.model import ABSENT, Model, Operator, Subgraph, Tensor
from flatlite.schema.reader import TYPES
from flatlite.schema.validator import reachable_subgraphs

HANDLE_OPS = "VAR_HANDLE", "FlexVarHandleOp"
READ_OPS = "READ_VARIABLE", "FlexReadVariableOp"
ASSIGN_OPS = "ASSIGN_VARIABLE", "FlexAssignVariableOp"


class VariableId(NamedTuple):
    """What tells one variable from another, in all of a model's subgraphs."""

    container: str
    shared_name: str


class ModelVariables:
    """An index of one model's resource variables.

    by_name         each variable's id, in the order of the names
    handle_ops      for each variable, the first op that makes a handle to it
    initialisers    the indices of the subgraphs that CALL_ONCE runs and that may write a variable
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._handles = [handles_in(subgraph) for subgraph in model.subgraphs]
        self.handle_ops: dict[VariableId, Operator] = {}
        self._declared: dict[VariableId, list[Tensor]] = {}
        called_once = set()
        for subgraph, handles in zip(model.subgraphs, self._handles, strict=True):
            called_once |= initialisers_called_by(subgraph)
            for op in subgraph.operators:
                if _makes_handle(op):
                    self.handle_ops.setdefault(_id_of(op), op)
                if declaration := _declaration(op, subgraph, handles):
                    variable, tensor = declaration
                    self._declared.setdefault(variable, []).append(tensor)
        self.by_name = _named(self.handle_ops)
        self.initialisers = [index for index in sorted(called_once) if self.written_by(index)]

    def used_by(self, index: int) -> set[VariableId]:
        """The variables to which a subgraph, or any that it calls, makes a handle."""
        indices = {index, *reachable_subgraphs(self._model, index)}
        return {variable for each in indices for variable in self._handles[each].values()}

    def written_by(self, index: int) -> set[VariableId]:
        """Those of `used_by` that may be written: their handles go to anything but a plain read."""
        written = set()
        for each in {index, *reachable_subgraphs(self._model, index)}:
            subgraph = self._model.subgraphs[each]
            given_away = set(subgraph.outputs)
            for op in subgraph.operators:
                if op.name not in READ_OPS:
                    given_away.update(op.inputs)
            written |= {variable for handle, variable in self._handles[each].items() if handle in given_away}
        return written

    def declared_like(self, variable: VariableId) -> Tensor | None:
        """A tensor of the shape and type that the file gives a variable, or None if it gives none.

        A value of unknown rank is declared as a scalar, so the declaration with the most axes is the one to trust.
        """
        return max(self._declared.get(variable, ()), key=lambda tensor: len(tensor.shape), default=None)


def handles_in(subgraph: Subgraph) -> dict[int, VariableId]:
    """The variable of each handle that a subgraph makes, by the handle's tensor index."""
    return {op.outputs[0]: _id_of(op) for op in subgraph.operators if _makes_handle(op)}


def initialisers_called_by(subgraph: Subgraph) -> set[int]:
    """The indices of the subgraphs that this one's own CALL_ONCE ops run."""
    calls = [op for op in subgraph.operators if op.name == "CALL_ONCE" and not op.is_custom]
    return {op.options["init_subgraph_index"] for op in calls}


def is_assignment(op: Operator) -> bool:
    """Whether the op assigns a whole variable. Its inputs are then a handle and a value."""
    return op.name in ASSIGN_OPS and len(op.inputs) == 2 and ABSENT not in op.inputs


def _makes_handle(op: Operator) -> bool:
    return op.name in HANDLE_OPS and len(op.outputs) == 1


def _id_of(handle_op: Operator) -> VariableId:
    return VariableId(handle_op.options.get("container") or "", handle_op.options.get("shared_name") or "")


def _declaration(
    op: Operator, subgraph: Subgraph, handles: Mapping[int, VariableId]
) -> tuple[VariableId, Tensor] | None:
    """The variable whose shape and type an op shows, with a tensor that has them. Most ops give None."""
    if _makes_handle(op):  # only the Flex op has these attributes
        shape = op.options.get("shape")
        is_known = isinstance(shape, tuple) and all(isinstance(size, int) and size >= 0 for size in shape)
        if is_known and op.options.get("dtype") in TYPES:
            return _id_of(op), Tensor("", op.options["shape"], op.options["dtype"])
    elif op.inputs and op.inputs[0] in handles:
        if is_assignment(op):
            return handles[op.inputs[0]], subgraph.tensors[op.inputs[1]]
        if op.name in READ_OPS and op.outputs:
            return handles[op.inputs[0]], subgraph.tensors[op.outputs[0]]
    return None


def _named(variables: Iterable[VariableId]) -> dict[str, VariableId]:
    """The variables by name: "container/shared_name", or the shared name alone if there is no container.

    Where two would have one name, the later gets a number. The order of the file's ops has no part in this, so a
    rewritten model has the same names.
    """
    named: dict[str, VariableId] = {}
    for variable in sorted(variables, key=repr):  # a damaged Flex op's attributes may have any type
        plain = "/".join(str(part) for part in variable if part) or "variable"
        name = plain
        number = 1
        while name in named:
            number += 1
            name = f"{plain}_{number}"
        named[name] = variable
    return dict(sorted(named.items()))
