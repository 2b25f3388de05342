"""An interpreter as plain data, which is what a pickle of it holds.

This is a file format: every later release must open it. So it has builtin types, arrays and public classes, besides
the user's own ops and delegates. A change to it raises `FORMAT`, and adds a step to `migration.py`.

    format          the version of this layout
    content         the model's bytes
    arguments       the constructor's other arguments. A wrapped op is {"name", "dynamic", "op"}
    attributes      those that a user or a subclass has set
    resources       {key: what that `Resource` saves}
    initialisers    the subgraphs that CALL_ONCE has run
    entry_states    {subgraph: {slot: arrays}}, for the subgraphs that a user runs
    called_states   likewise, for those that ops call
    sessions        {subgraph: {"resized": {tensor: shape}, "as_batch", "tensors": {tensor: array} or None}}

In an array of objects, a tensor list is {"tensor_list": its items, "item_shape", "capacity"}.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from flatlite.base.errors import ModelError
from flatlite.base.limits import Limits
from flatlite.interpreter.api import migration
from flatlite.interpreter.api.session import Session
from flatlite.interpreter.execute.loaded_model import LoadedModel
from flatlite.ops.contract import Spec
from flatlite.ops.flex.lists import TensorList
from flatlite.ops.user import MARK, WrappedOp, custom_op

FORMAT = 3

Saved = dict[str, Any]


def save(
    loaded: LoadedModel, sessions: Mapping[int, Session], arguments: Mapping[str, Any], attributes: Mapping[str, Any]
) -> Saved:
    """An interpreter, in the layout above."""
    content = loaded.source.data.tobytes()
    loaded.source.verify()
    tensors = {
        "resources": loaded.resources.save(),
        "entry_states": {index: state.save() for index, state in loaded.entry_states.items()},
        "called_states": {index: state.save() for index, state in loaded.called_states.items()},
        "sessions": {index: _saved_session(session) for index, session in sessions.items()},
    }
    return {
        "format": FORMAT,
        "content": content,
        "arguments": {**arguments, "ops": list(map(_plain_op, arguments["ops"]))},
        "attributes": attributes,
        "initialisers": list(loaded.initialisers),
        **_converted(tensors, _plain_list),
    }


def in_present_format(saved: Saved) -> Saved:
    """Migrate what an earlier release saved, and refuse what a later one did."""
    if "format" not in saved:
        return migration.from_formats_1_and_2(saved)
    if saved["format"] > FORMAT:
        raise ModelError(
            f"this interpreter was pickled in format {saved['format']}, and this flatlite reads those up to {FORMAT}: "
            "upgrade flatlite"
        )
    return saved


def arguments_of(saved: Saved) -> dict[str, Any]:
    """The keywords for the constructor."""
    return {**saved["arguments"], "ops": list(map(_live_op, saved["arguments"]["ops"]))}


def restore(saved: Saved, loaded: LoadedModel, session_of: Callable[[int], Session]) -> None:
    """Fill a new interpreter. Preparing needs the resources, and allocating restarts the state: hence the order."""
    live = partial(_converted, convert=partial(_live_list, loaded.limits))
    loaded.resources.restore(live(saved["resources"]))
    loaded.initialisers = list(saved["initialisers"])
    for index, session in saved["sessions"].items():
        _restore_session(session_of(index), live(session))
    for index, state in saved["entry_states"].items():
        loaded.entry_states[index].restore(live(state))
    for index, state in saved["called_states"].items():
        loaded.called_states[index].restore(live(state))
    for index, session in saved["sessions"].items():
        if program := session_of(index).program:
            program.claim_state()
            if "unlabelled_memory" in session:
                migration.fill_memory(program, session["unlabelled_memory"])


def _saved_session(session: Session) -> Saved:
    """Its shapes, and copies of its inputs and results. Its state is the model's, and is saved with that."""
    tensors = None
    if program := session.program:
        wanted = {*session.subgraph.inputs, *session.subgraph.outputs, *session.keep}
        tensors = {
            index: program.array(index).copy()
            for index, spec in program.readable.items()
            if index in wanted and _holds_data(spec) and program.array(index).flags.writeable
        }
    return {"resized": dict(session.resized), "as_batch": session.as_batch, "tensors": tensors}


def _holds_data(spec: Spec) -> bool:
    """Whether the tensor is neither a constant, nor state, nor the handle of a resource."""
    return spec.value is None and not spec.is_variable and spec.stored_type != "RESOURCE"


def _restore_session(session: Session, saved: Saved) -> None:
    """Give a session the shapes that were saved and, if it was allocated, its tensors' values."""
    session.resized = saved["resized"]
    session.as_batch = saved["as_batch"]
    if saved["tensors"] is None:  # it was not allocated
        return
    session.keep.update(saved["tensors"].keys() - {*session.subgraph.inputs, *session.subgraph.outputs})
    program = session.allocate()
    for index, array in saved["tensors"].items():
        spec = program.readable.get(index)
        if spec is None or spec.value is not None:
            continue
        if spec in program.dynamic:
            program.arrays[spec] = array
        else:
            program.arrays[spec][...] = array


def _plain_op(op: Any) -> Any:
    """A user's op, with a dict in place of our wrapper."""
    if not isinstance(op, WrappedOp):
        return op
    name, dynamic = getattr(op, MARK)
    return {"name": name, "dynamic": dynamic, "op": _plain_op(op.op)}


def _live_op(op: Any) -> Any:
    """The inverse of `_plain_op`."""
    if not isinstance(op, dict):
        return op
    return custom_op(op["name"], dynamic=op["dynamic"])(_live_op(op["op"]))


def _converted(tree: Any, convert: Callable[[Any], Any]) -> Any:
    """A copy of nested dicts and lists, with `convert` applied to each element of their arrays of objects."""
    if isinstance(tree, dict):
        return {key: _converted(value, convert) for key, value in tree.items()}
    if isinstance(tree, list):
        return [_converted(value, convert) for value in tree]
    if isinstance(tree, np.ndarray) and tree.dtype == object:
        return np.fromiter(map(convert, tree.flat), object, tree.size).reshape(tree.shape)
    return tree


def _plain_list(element: Any) -> Any:
    """An element of an array of objects, with a dict in place of each tensor list."""
    if not isinstance(element, TensorList):
        return _converted(element, _plain_list)
    items = _converted(list(element), _plain_list)
    return {"tensor_list": items, "item_shape": element.item_shape, "capacity": element.capacity}


def _live_list(limits: Limits, element: Any) -> Any:
    """The inverse of `_plain_list`."""
    element = _converted(element, partial(_live_list, limits))
    if not (isinstance(element, dict) and "tensor_list" in element):
        return element
    items = element["tensor_list"]
    return TensorList(limits, element["item_shape"], len(items), element["capacity"]).updated(enumerate(items))
