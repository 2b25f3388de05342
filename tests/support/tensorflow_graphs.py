"""TensorFlow's recorded answers for whole graphs: lists and arrays only show through several ops."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pytest

from flatlite import Interpreter, ModelBuilder, OpError, OpResolverType
from tests.support.tensorflow_oracle import _answer, flex_options


class Output(NamedTuple):
    step: int
    number: int = 0

    @property
    def second(self):
        return self._replace(number=1)


class Steps:
    """Each of TensorFlow's raw ops is a method, which gives its first output. Python's integers are int32."""

    def __init__(self):
        self.steps = []

    def __getattr__(self, name):
        return partial(self._add, name)

    def _add(self, name, *inputs, **attributes):
        self.steps.append((name, list(map(_described, inputs)), attributes))
        return Output(len(self.steps) - 1)

    def check(self, *wanted, refusal=None, tolerance=0):
        """With every operand an input, and with all as constants. A `refusal` needs TensorFlow to refuse too."""
        nodes, expected = _answer("steps", [], {"steps": self.steps, "wanted": list(map(tuple, wanted))})
        assert isinstance(expected, str) == bool(refusal), expected
        for are_fed in True, False:
            model, arrays = self._model(nodes, wanted, are_fed)
            resolver = OpResolverType.BUILTIN_REF if are_fed else OpResolverType.AUTO
            interpreter = Interpreter(model_content=model, experimental_op_resolver_type=resolver)
            for _ in range(2):  # nothing lasts from one run to the next
                if refusal:
                    with pytest.raises(OpError, match=f"{expected}.*{refusal}"):
                        interpreter.run(*arrays)
                    continue
                for ours, theirs in zip(interpreter.run(*arrays).values(), expected, strict=True):
                    ours = np.asarray(ours, object if theirs.dtype == object else None)
                    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
                    if tolerance:
                        np.testing.assert_allclose(ours, theirs, tolerance, tolerance)
                    else:
                        np.testing.assert_array_equal(ours, theirs)

    def _model(self, nodes, wanted, are_fed):
        builder, arrays, outputs = ModelBuilder(), [], []

        def tensors(x):
            if isinstance(x, list):
                return [tensor for each in x for tensor in tensors(each)]
            if isinstance(x[0], int):
                return [outputs[x[0]][x[1]]]
            array = np.array(x[2], x[0]).reshape(x[1])
            arrays.extend([array] * are_fed)
            return [builder.input(f"x{len(arrays)}", array.shape, array.dtype) if are_fed else builder.constant(array)]

        for (name, inputs, _), (node_def, types) in zip(self.steps, nodes, strict=True):
            outputs.append([builder.tensor((), type.upper()) for type in types])
            builder.custom(f"Flex{name}", tensors(inputs), outputs[-1], options=flex_options(name, node_def))
        builder.output(*tensors(list(wanted)))
        return builder.build(), arrays


def _described(x):
    if isinstance(x, Output):
        return tuple(x)
    if isinstance(x, list) and x and isinstance(x[0], Output):
        return list(map(tuple, x))
    array = np.array(x, np.int32) if isinstance(x, int | list) else np.asarray(x)
    return array.dtype.name, array.shape, array.ravel().tolist()


def converted(layers, *shapes):
    """The model of a list of Keras layers, given as source, and an input with its result for each shape."""
    return _answer("keras", [], {"source": layers, "shapes": shapes})


def trainable(x, y, steps, **options):
    """What `convert_and_train` in `tensorflow_training.py` gives."""
    return _answer("training", [], {"x": x.tolist(), "y": y.tolist(), "steps": steps, **options})
