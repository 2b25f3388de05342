import pickle

import numpy as np
import pytest

from flatlite import Interpreter, ModelBuilder, OpError
from tests.support.flex_layers import add_flex
from tests.support.tensorflow_oracle import strings


@pytest.fixture
def trainable():
    """With the four signatures of TensorFlow's tutorial on training on a device."""
    infer = ModelBuilder()
    first, train, save, restore = (infer.subgraph() for _ in range(4))

    def handle(graph):
        return graph.op("VAR_HANDLE", [], graph.tensor([], "RESOURCE"), shared_name="w", container="")

    def read(graph):
        return graph.op("READ_VARIABLE", [handle(graph)], graph.tensor([2], name="w"))

    first.op("ASSIGN_VARIABLE", [handle(first), np.float32([1, 2])], [])
    for graph in infer, train, save, restore:
        graph.op("CALL_ONCE", [], [], init_subgraph_index=first.index)
    infer.output(read(infer))
    train.op("ASSIGN_VARIABLE", [handle(train), train.op("ADD", [read(train), train.input("x", [2])])], [])
    add_flex(save, "Save", [save.input("path", [], "STRING"), strings("w"), read(save)])
    add_flex(restore, "Restore", [restore.input("path", [], "STRING"), strings("w")], [value := restore.tensor()])
    restore.op("ASSIGN_VARIABLE", [handle(restore), value], [])
    for key, graph in {"infer": infer, "train": train, "save": save, "restore": restore}.items():
        graph.signature(key)
    return Interpreter(model_content=infer.build())


@pytest.mark.parametrize("signature", ["save", "restore"])
def test_a_checkpoint_is_refused_and_the_advice_works(trainable, signature, tmp_path):
    runner = trainable.get_signature_runner(signature)
    trainable.get_signature_runner("train")(x=np.float32([10, 20]))
    with pytest.raises(OpError, match=r"may not open files.*pickle\.dump\(interpreter, file\).*pickle\.load\(file\)"):
        runner(path=np.array(str(tmp_path / "checkpoint")))
    assert not any(tmp_path.iterdir())

    with open(tmp_path / "trained.pickle", "wb") as file:
        pickle.dump(trainable, file)
    with open(tmp_path / "trained.pickle", "rb") as file:
        loaded = pickle.load(file)
    loaded.get_signature_runner("train")(x=np.float32([100, 200]))
    assert loaded.get_signature_runner("infer")()["w"].tolist() == [111, 222]
    assert trainable.get_signature_runner("infer")()["w"].tolist() == [11, 22]


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("SaveV2", [strings("path"), strings("w"), strings(""), np.float32(1)], "may not open files. To keep"),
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
