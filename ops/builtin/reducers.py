"""Recognising the body of a StableHLO reduction or scatter, a subgraph of two scalars, as a NumPy function."""

import numpy as np

from flatlite.base.errors import OpError
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Context

# By the name of a body's only op, or of a REDUCE_WINDOW's function.
REDUCERS: dict[str, np.ufunc] = {
    **dict.fromkeys(["ADD", "STABLEHLO_ADD"], np.add),
    **dict.fromkeys(["MUL", "STABLEHLO_MULTIPLY"], np.multiply),
    **dict.fromkeys(["MAXIMUM", "STABLEHLO_MAXIMUM"], np.maximum),
    **dict.fromkeys(["MINIMUM", "STABLEHLO_MINIMUM"], np.minimum),
    **dict.fromkeys(["ALL", "LOGICAL_AND", "STABLEHLO_AND"], np.bitwise_and),
    **dict.fromkeys(["ANY", "LOGICAL_OR", "STABLEHLO_OR"], np.bitwise_or),
}


def body_reducer(context: Context, subgraph: int, x: Spec) -> np.ufunc | None:
    """The NumPy function that a body subgraph applies to two scalars, or None if it only returns the second.

    The subgraph is recognised and never run, so it must be one built-in op on its two inputs, with no activation.
    """
    body = context.subgraph(subgraph, [x.shaped(()), x.shaped(())]).graph
    if not body.nodes and body.outputs == body.inputs[1:]:
        return None
    if len(body.nodes) == 1:
        (node,) = body.nodes
        is_plain = node.is_stock and node.options.get("fused_activation_function", "NONE") == "NONE"
        is_whole_body = {*node.inputs} == {*body.inputs} and node.outputs == body.outputs
        if is_plain and is_whole_body and node.name in REDUCERS:
            return REDUCERS[node.name]
    raise OpError(f"its body, subgraph {subgraph}, must be one add, multiply, maximum, minimum, and or or")
