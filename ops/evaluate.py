"""Calling an op's NumPy code, and naming the op in whatever goes wrong."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import FlatliteError, LimitError, ModelError, OpError
from flatlite.ops.contract import Spec, require
from flatlite.ops.graph import Node
from flatlite.shapes.trace import GraphBreak

MAX_SHAPE_ELEMENTS = 64

# For each kind of NumPy dtype that an output may have, the kinds of result that are converted to it.
_CONVERTIBLE_KINDS = {"f": "f", "c": "c", "i": "iu", "u": "iu"}


@contextmanager
def blame(node: Node) -> Iterator[None]:
    """Turn whatever goes wrong inside into flatlite's own error, which names the op."""
    try:
        yield
    except GraphBreak as graph_break:
        graph_break.args = graph_break.args or (f"{node} needs the value of a size that varies",)
        raise
    except Exception as error:
        raise_blamed(node, error)


def raise_blamed(node: Node, error: Exception) -> NoReturn:
    """Raise `error` again as one of flatlite's own, with the node's name in front.

    An exception from elsewhere, such as NumPy's, becomes an OpError that also lists the inputs.
    """
    if isinstance(error, LimitError | ModelError):
        raise type(error)(f"{node}: {error}") from None
    if isinstance(error, MemoryError):
        raise LimitError(f"{node}: there is not enough memory: {error}") from None
    if isinstance(error, FlatliteError):
        raise OpError(f"{node}: {error}") from error.__cause__
    inputs = ", ".join(map(str, node.inputs))
    hint = "; an op must not change its inputs, so work on a copy" if "read-only" in str(error) else ""
    raise OpError(f"{node} failed on ({inputs}): {type(error).__name__}: {error}{hint}") from error


def evaluate(node: Node, inputs: Sequence[Array | None], scratch: list[Array], state: list[Array]) -> list[Array]:
    """Call the op, and check its results against what its prepare step promised."""
    memory = {}
    if scratch:
        memory["scratch"] = scratch
    if state:
        memory["state"] = state
    with np.errstate(all="ignore"):
        returned = node.op.run(*inputs, **memory)
    results = () if returned is None else as_sequence(returned)
    if len(results) != len(node.outputs):
        given = "None, as if it lacked a return" if returned is None else f"{len(results)} arrays"
        raise OpError(f"it returned {given}, expected {len(node.outputs)}")
    arrays = [_converted(result, spec) for result, spec in zip(results, node.outputs, strict=True)]
    for array, spec in zip(arrays, node.outputs, strict=True):
        if array.shape != spec.shape and not node.dynamic:
            raise OpError(
                f"it returned shape {list(array.shape)}, expected {list(spec.shape)}; "
                "an op whose shapes depend on the data must say dynamic=True"
            )
    return arrays


def evaluate_once(node: Node, inputs: Sequence[Array | None]) -> list[Array]:
    """Evaluate a node that has no state and no place in an arena, with scratch memory for this call alone."""
    scratch = [np.empty(spec.shape, spec.dtype) for spec in node.scratch]
    return evaluate(node, inputs, scratch, [])


def as_sequence(returned: Any) -> Sequence[Any]:
    """An op's results, given that `run` may return one array or several."""
    return returned if isinstance(returned, tuple | list) else [returned]


def may_be_shapes(results: Iterable[Spec]) -> bool:
    """Whether these results are all so small that they may be the shapes of later ops, which need them folded."""
    return not any(spec.size > MAX_SHAPE_ELEMENTS for spec in results)


def _converted(result: Any, spec: Spec) -> Array:
    """A result as an array of its output's type.

    A float result is rounded to the declared float type; any other must keep every value.
    """
    array = np.asarray(result)
    if array.dtype == spec.dtype:
        if spec.stored_type == "VARIANT" and array.dtype == object:
            return _with_own_items(array)
        return array
    if spec.dtype == object and array.dtype.kind in "SU":  # string tensors hold Python's bytes
        encoded = np.char.encode(array) if array.dtype.kind == "U" else array
        return encoded.astype(object)
    problem = f"it returned {array.dtype} for an output that the model declares {spec.dtype}; convert it with astype"
    require(array.dtype.kind in _CONVERTIBLE_KINDS.get(spec.dtype.kind, ""), problem)
    converted = array.astype(spec.dtype)
    require(spec.dtype.kind in "fc" or np.array_equal(converted, array), problem)
    return converted


def _with_own_items(handle: Array) -> Array:
    """A tensor list with copies of its items, if it is a Python list or tuple.

    A user's op returns a tensor list in that form, and the items may lie in memory that is about to be reused.
    """
    items = handle.item() if handle.size == 1 else None
    if not isinstance(items, list | tuple):
        return handle
    copied = np.empty(1, object)
    copied[0] = [None if item is None else np.array(item) for item in items]
    return copied.reshape(handle.shape)
