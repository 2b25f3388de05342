"""For many ops LiteRT ignores the type that the file gives the output, and some files have a wrong one there."""

from collections.abc import Collection
from dataclasses import replace

from flatlite.schema.model import ABSENT, Model, Subgraph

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
    **{"DEQUANTIZE": "FLOAT32", "RFFT2D": "COMPLEX64", "WHERE": "INT64"},
}


def with_output_types(model: Model, replaced: Collection[str]) -> Model:
    """`replaced` names the ops that a user gives, which follow no such rule."""
    return replace(model, subgraphs=tuple(_corrected(subgraph, replaced) for subgraph in model.subgraphs))


def _corrected(subgraph: Subgraph, replaced: Collection[str]) -> Subgraph:
    tensors = list(subgraph.tensors)
    for op in subgraph.operators:
        type = TYPES.get(op.name) if op.outputs and op.name not in replaced else None
        if isinstance(type, int):
            type = tensors[op.inputs[type]].type if op.inputs[type : type + 1] not in ((), (ABSENT,)) else None
        if type and (out := tensors[op.outputs[0]]).type != type and not {type, out.type} <= {"INT2", "INT4", "INT8"}:
            tensors[op.outputs[0]] = replace(out, type=type)
    return replace(subgraph, tensors=tuple(tensors))
