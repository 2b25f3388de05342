"""Tensors and ops described in LiteRT's dictionaries."""

from typing import TYPE_CHECKING, Any

import numpy as np

from flatlite.base.arrays import Shape
from flatlite.schema.model import ABSENT, Quantization, Subgraph, Tensor

if TYPE_CHECKING:
    from flatlite.schema.sparsity import Sparsity

Details = dict[str, Any]


def tensor_details(tensor: Tensor, index: int, shape: Shape) -> Details:
    """One item of `get_tensor_details`, for a tensor that now has this shape."""
    quantization = tensor.quantization
    whole = (0.0, 0)  # the scale and the zero point, where there is one of each
    if quantization and quantization.scales.size == 1 and not quantization.block_size:
        whole = (float(quantization.scales[0]), int(quantization.zero_points[0]))
    return {
        "name": tensor.name,
        "index": index,
        "shape": np.array(shape, np.int32),
        "shape_signature": np.array(tensor.shape_signature or shape, np.int32),
        "dtype": _scalar_class(tensor),
        "quantization": whole,
        "quantization_parameters": _quantization(quantization or Quantization(np.empty(0, np.float32), np.empty(0))),
        "sparsity_parameters": _sparsity(tensor.sparsity) if tensor.sparsity else {},
    }


def op_details(subgraph: Subgraph, position: int) -> Details:
    """One item of `_get_ops_details`."""
    op = subgraph.operators[position]
    return {
        "index": position,
        "op_name": op.name,
        "inputs": np.array(op.inputs, np.int32),
        "outputs": np.array(op.outputs, np.int32),
        "operand_types": [_scalar_class(subgraph.tensors[index]) for index in op.inputs if index != ABSENT],
        "result_types": [_scalar_class(subgraph.tensors[index]) for index in op.outputs],
    }


def _scalar_class(tensor: Tensor) -> type[np.generic]:
    return np.bytes_ if tensor.type == "STRING" else tensor.dtype.type


def _quantization(quantization: Quantization) -> Details:
    """The `quantization_parameters`. As in LiteRT, blockwise weights without zero points list none."""
    scales = quantization.scales if quantization.stored_scales is None else quantization.stored_scales
    zero_points = quantization.zero_points.astype(np.int32).reshape(-1)
    is_symmetric_blockwise = quantization.block_size and not zero_points.any()
    return {
        "scales": scales.flatten(),
        "zero_points": np.empty(0, np.int32) if is_symmetric_blockwise else zero_points,
        "quantized_dimension": quantization.axis,
        "block_size": quantization.block_size,
    }


def _sparsity(sparsity: "Sparsity") -> Details:
    """The `sparsity_parameters`. A level has the format 0 if it is dense, and 1 if it is compressed."""
    details: Details = {"traversal_order": np.array(sparsity.traversal_order, np.int32)}
    if sparsity.block_map:
        details["block_map"] = np.array(sparsity.block_map, np.int32)
    levels: list[Details] = []
    for size, segments, indices in sparsity.levels:
        if segments is None:
            levels.append({"format": 0, "dense_size": size})
        else:
            levels.append({"format": 1, "array_segments": np.array(segments), "array_indices": np.array(indices)})
    details["dim_metadata"] = levels
    return details
