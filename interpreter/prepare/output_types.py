"""Correcting the types that a file declares for ops' outputs.

For many ops LiteRT ignores the declared type and sets its own, so some files have a wrong one there.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from flatlite.schema.model import ABSENT, Model, Operator, Subgraph, Tensor

_LIKE_THE_FIRST = """ADD ADD_N BITWISE_XOR CEIL DENSIFY DIV DYNAMIC_UPDATE_SLICE EXP EXPAND_DIMS FAKE_QUANT FLOOR
    FLOOR_DIV FLOOR_MOD GATHER GATHER_ND LOGICAL_AND LOGICAL_OR MATRIX_DIAG MATRIX_SET_DIAG MAXIMUM MINIMUM NEG POW
    PRELU RANGE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR RIGHT_SHIFT ROUND SQUARED_DIFFERENCE SUB TOPK_V2 ZEROS_LIKE"""

# The type of each op's first output, or the number of the input whose type it has.
TYPES: dict[str, str | int] = {
    **dict.fromkeys(_LIKE_THE_FIRST.split(), 0),
    **dict.fromkeys(["FILL", "SCATTER_ND", "SELECT", "SELECT_V2"], 1),
    **dict.fromkeys(["ONE_HOT", "SPARSE_TO_DENSE"], 2),
    **dict.fromkeys(["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"], "BOOL"),
    **dict.fromkeys(["BUCKETIZE", "RANK"], "INT32"),
    "DEQUANTIZE": "FLOAT32",
    "RFFT2D": "COMPLEX64",
    "WHERE": "INT64",
}

_HELD_AS_INT8 = {"INT2", "INT4", "INT8"}  # one dtype in memory, so none is a correction of another


def with_output_types(model: Model, replaced: Collection[str]) -> Model:
    """The model with each op's first output of the type that LiteRT would give it.

    `replaced` names the ops that a user gives, which follow no such rule.
    """
    return replace(model, subgraphs=tuple(_corrected(subgraph, replaced) for subgraph in model.subgraphs))


def _corrected(subgraph: Subgraph, replaced: Collection[str]) -> Subgraph:
    """The subgraph with its types corrected in the operators' order, so that each correction reaches later ops."""
    tensors = list(subgraph.tensors)
    for operator in subgraph.operators:
        if not operator.outputs or operator.name in replaced:
            continue
        expected = _output_type(operator, tensors)
        if not expected:
            continue
        out = tensors[operator.outputs[0]]
        if out.type != expected and not {expected, out.type} <= _HELD_AS_INT8:
            tensors[operator.outputs[0]] = replace(out, type=expected)
    return replace(subgraph, tensors=tuple(tensors))


def _output_type(operator: Operator, tensors: Sequence[Tensor]) -> str | None:
    """The type that `TYPES` gives the first output. None if there is no rule, or the input that it names is absent."""
    rule = TYPES.get(operator.name)
    if not isinstance(rule, int):
        return rule
    if rule >= len(operator.inputs) or operator.inputs[rule] == ABSENT:
        return None
    return tensors[operator.inputs[rule]].type
