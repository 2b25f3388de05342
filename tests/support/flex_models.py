"""A model of one Flex op, for results that TensorFlow's cannot be compared with."""

from flatlite import Interpreter, Limits, ModelBuilder
from tests.support.flex_layers import add_flex


def flex_interpreter(name, arrays, output_types, constants=0, **attributes):
    """That many of the first inputs are constants."""
    builder = ModelBuilder()
    inputs = [
        builder.constant(x) if n < constants else builder.input(f"x{n}", x.shape, x.dtype) for n, x in enumerate(arrays)
    ]
    outputs = [builder.tensor((), dtype, name=f"y{n}") for n, dtype in enumerate(output_types)]
    add_flex(builder, name, inputs, outputs, **attributes)
    builder.output(*outputs)
    return Interpreter(model_content=builder.build(), limits=Limits(tensor_bytes=2**24))
