"""The Python module of a library: `templates/module.py`, with a description of the model as one literal.

That literal is written by `ascii`, from nothing but strings, integers and containers. So no text becomes code.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from flatlite.aot.c_sources import template
from flatlite.aot.interface import Entry, Port
from flatlite.base.arrays import Shape
from flatlite.interpreter.api.details import tensor_details

_PLACEHOLDER = "_MODEL: dict[str, Any] = {}"


def module_text(entries: Sequence[Entry], shapes: Mapping[tuple[int, int], Shape], **facts: object) -> str:
    """The module's source. The template says which `facts` it needs."""
    graphs = []
    for entry in entries:
        inputs, outputs = (
            {port.name: _details(port, shapes[entry.subgraph, port.index]) for port in ports}
            for ports in (entry.inputs, entry.outputs)
        )
        graphs.append({"key": entry.key, "subgraph": entry.subgraph, "inputs": inputs, "outputs": outputs})
    before, after = template("module.py").split(_PLACEHOLDER)
    return f"{before}_MODEL = { ({**facts, 'graphs': graphs})!a}{after}"


def _details(port: Port, shape: Shape) -> dict[str, Any]:
    """What `get_input_details` gives, in plain types. Scales are in hexadecimal, which has a form for every float."""
    details = tensor_details(port.tensor, port.index, shape)
    quantization = details["quantization_parameters"]
    return {
        "name": details["name"],
        "index": port.index,
        "shape": details["shape"].tolist(),
        "shape_signature": details["shape_signature"].tolist(),
        "dtype": port.tensor.dtype.name,
        "scales": [scale.hex() for scale in quantization["scales"].tolist()],
        "zero_points": quantization["zero_points"].tolist(),
        "quantized_dimension": int(quantization["quantized_dimension"]),
        "block_size": int(quantization["block_size"]),
    }
