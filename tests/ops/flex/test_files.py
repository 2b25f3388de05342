import numpy as np
import pytest

from flatlite import Interpreter, ModelBuilder, OpError
from tests.support.flex_layers import add_flex
from tests.support.tensorflow_oracle import strings


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("SaveV2", [strings("path"), strings("w"), strings(""), np.float32(1)], "may not open files.*tf.raw_ops.Save"),
        ("Save", [strings("path"), strings("w"), np.float32(1)], "may not open files of its own accord"),
        ("WriteFile", [strings("path"), strings("text")], "may not open files. Read or write the file in Python"),
        ("Assert", [np.array(False), strings("too", "large")], "an assertion in the model failed.*too.*large"),
    ],
)
def test_a_branch_is_refused_only_when_it_is_taken(name, inputs, message):
    builder = ModelBuilder()
    taken, other = builder.subgraph(), builder.subgraph()
    add_flex(taken, name, inputs)
    for branch in taken, other:
        branch.output(branch.op("NEG", [branch.input("x", [1])]))
    given = builder.input("is_taken", [], bool), builder.input("x", [1])
    y = builder.tensor([1], name="y")
    builder.output(builder.op("IF", given, y, then_subgraph_index=taken.index, else_subgraph_index=other.index))
    interpreter = Interpreter(model_content=builder.build())
    assert interpreter.run(False, np.float32([3]))["y"] == -3
    with pytest.raises(OpError, match=message):
        interpreter.run(True, np.float32([3]))
